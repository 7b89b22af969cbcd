/* Bare sockets on loopback, for tests that play one end of a connection themselves. */
#ifndef TESTS_SUPPORT_SOCKETS_H
#define TESTS_SUPPORT_SOCKETS_H

#include "support/check.h"

/* A blocking socket connected to the loopback port. */
int connect_to_port(uint16_t port);

/* A listening socket on loopback, and its "host:port". */
int listen_on_loopback(char name[MW_NAME_SIZE]);

/* Both assert that all of the bytes have moved. */
void send_bytes(int fd, const void *bytes, size_t count);
void receive_bytes(int fd, void *bytes, size_t count);

/* Whether the other end closes in that time, whatever it says first. */
bool is_hung_up_on(int fd, int timeout_ms);

#endif
