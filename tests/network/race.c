/* Connects again and again to a server of its own, while another thread swaps the address and the
 * socket for ones that lead elsewhere.
 *
 *   usage: race ADDRESS PORT ROUNDS */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum { SHARED = 100 };
static union { struct sockaddr any; struct sockaddr_in ip; struct sockaddr_un local; } shared, own, forbidden, harmless;
static int spare, local;

static void *rewrite(void *unused) {
    for (unsigned turn = 0;; turn++) {
        memcpy(&shared, turn % 3 == 0 ? &own : turn % 3 == 1 ? &forbidden : &harmless, sizeof shared.ip);
        if (turn % 64 == 0) dup2(turn % 128 ? spare : local, SHARED);
        __asm__ volatile("" ::: "memory");
    }
    return unused;
}

int main(int count, char **words) {
    if (count != 4) return 2;
    int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    socklen_t length = sizeof own.ip;
    own.ip = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    if (bind(server, &own.any, length) || listen(server, 4096) || getsockname(server, &own.any, &length)) return 2;
    forbidden.ip = (struct sockaddr_in){AF_INET, htons(atoi(words[2])), {inet_addr(words[1])}, {0}};
    harmless.local = (struct sockaddr_un){AF_UNIX, "\0nobody"};
    local = socket(AF_UNIX, SOCK_STREAM, 0);
    spare = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    pthread_t thread;
    pthread_create(&thread, NULL, rewrite, NULL);
    for (int round = atoi(words[3]); round > 0; round--) {
        int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (round % 2) dup2(client, spare);
        connect(round % 2 ? SHARED : client, &shared.any, length);
        close(client);
        close(accept(server, NULL, NULL));
    }
    return 0;
}
