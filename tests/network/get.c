/* Prints the last line of http://HOST/hello. Built with musl, it uses that library's own resolver. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
    if (count != 2 || getaddrinfo(words[1], "80", &wanted, &found)) return 2;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen)) return 3;
    dprintf(server, "GET /hello HTTP/1.0\r\n\r\n");
    char line[256] = "";
    for (FILE *from = fdopen(server, "r"); fgets(line, sizeof line, from);) {}
    return fputs(line, stdout) < 0;
}
