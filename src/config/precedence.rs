//! Settles a key that has one value, from the layers that set it.

use super::admission::{Admission, Consequence, Fate, Rank};
use super::layers::Layers;
use super::settings::{Settings, Spell};
use super::widening::Widening;
use crate::rules::{Source, Sourced};

pub struct Key<T> {
    pub name: &'static str,
    pub get: fn(&Settings) -> &Option<Sourced<T>>,
    pub order: Order,
}

/// Which of two values allows more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    GreaterIsStricter,
    LessIsStricter,
    /// A smaller size keeps less, and a greater one can fill the disk. Both need approval.
    Size,
    /// Any other value needs approval, and none is stricter than another.
    Unordered,
}

impl Order {
    fn is_looser<T: Ord>(self, value: &T, than: &T) -> bool {
        match self {
            Self::GreaterIsStricter | Self::Size => value < than,
            Self::LessIsStricter => value > than,
            Self::Unordered => false,
        }
    }

    fn widens<T: Ord>(self, value: &T, present: &T) -> bool {
        match self {
            Self::Size | Self::Unordered => value != present,
            ordered => ordered.is_looser(value, present),
        }
    }
}

pub fn default<T>(value: T) -> Sourced<T> {
    Sourced { value, source: Source::Default }
}

impl<T: Clone + Ord + Spell> Key<T> {
    pub fn new(name: &'static str, get: fn(&Settings) -> &Option<Sourced<T>>) -> Self {
        Self { name, get, order: Order::GreaterIsStricter }
    }

    pub fn ordered(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Later layers win. Nothing loosens the system's value, and a project's file does not loosen that
    /// of a file above it.
    pub fn settle(
        self,
        layers: &Layers,
        default: Sourced<T>,
        admission: &mut Admission,
    ) -> Sourced<T> {
        let mut settled = default;
        let mut earlier: Vec<(Rank, &Sourced<T>)> = Vec::new();
        for layer in &layers.0 {
            let Some(asked) = (self.get)(&layer.settings) else { continue };
            let binds = |(rank, other): &&(Rank, &Sourced<T>)| {
                (*rank == Rank::System || *rank == Rank::Restricting && layer.rank == Rank::Project)
                    && self.order.is_looser(&asked.value, &other.value)
            };
            let consequence = match earlier.iter().find(binds) {
                Some((_, stricter)) => Consequence::Contradicts(stricter.source.clone()),
                None if self.order.widens(&asked.value, &settled.value) => Consequence::Widens(
                    Widening::Setting(self.name.to_owned(), asked.value.spell()),
                ),
                None => Consequence::Harmless,
            };
            if admission.admits(layer.rank, self.name, asked, consequence) {
                if settled.value != asked.value {
                    for (_, replaced) in
                        earlier.iter().filter(|(_, other)| other.value == settled.value)
                    {
                        admission.revise(self.name, replaced, Fate::Replaced(asked.source.clone()));
                    }
                }
                settled = asked.clone();
                earlier.push((layer.rank, asked));
            }
        }
        settled
    }
}
