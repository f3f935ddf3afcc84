//! Services of macOS that a command may use. Linux has none of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceKind {
    MachLookup,
    MachRegister,
    Iokit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub kind: ServiceKind,
    /// A Mach name may end in `*`.
    name: String,
}

impl ServiceKind {
    pub const ALL: [Self; 3] = [Self::MachLookup, Self::MachRegister, Self::Iokit];

    /// What Seatbelt calls it.
    pub fn operation(self) -> &'static str {
        match self {
            Self::MachLookup => "mach-lookup",
            Self::MachRegister => "mach-register",
            Self::Iokit => "iokit-open",
        }
    }

    /// What a profile calls it.
    pub fn key(self) -> &'static str {
        match self {
            Self::MachLookup => "mach_lookup",
            Self::MachRegister => "mach_register",
            Self::Iokit => "iokit",
        }
    }
}

impl Service {
    /// `None` unless the name is plain, since it is written into the profile's text.
    pub fn new(kind: ServiceKind, name: &str) -> Option<Self> {
        let start =
            if kind == ServiceKind::Iokit { name } else { name.strip_suffix('*').unwrap_or(name) };
        let is_plain =
            start.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte));
        (is_plain && (1..=200).contains(&start.len())).then(|| Self { kind, name: name.to_owned() })
    }

    /// From a denial's operation and target. Newer releases say `iokit-open-user-client`.
    pub fn denied(words: &str) -> Option<Self> {
        let (operation, target) = words.split_once(' ')?;
        let kind =
            ServiceKind::ALL.into_iter().find(|kind| operation.starts_with(kind.operation()))?;
        let name = target.split(' ').next()?;
        // A name that ends in a pid differs at each start.
        match name.rsplit_once('.').filter(|(_, end)| end.bytes().all(|byte| byte.is_ascii_digit()))
        {
            Some((start, _)) => Self::new(kind, &format!("{start}.*")),
            None if name.ends_with('*') => None,
            None => Self::new(kind, name),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self
                .name
                .strip_suffix('*')
                .map_or(self.name == other.name, |start| other.name.starts_with(start))
    }
}
