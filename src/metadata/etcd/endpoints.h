/* The members of a cluster, as a connection string lists them. */
#ifndef MW_METADATA_ETCD_ENDPOINTS_H
#define MW_METADATA_ETCD_ENDPOINTS_H

#include <stdbool.h>

enum { MOST_ENDPOINTS = 16, ENDPOINT_SIZE = 300 };

/* Gives each a scheme and a port. False: there are too many, or one is too long. Pure. */
bool endpoints_parse(const char *list, char urls[MOST_ENDPOINTS][ENDPOINT_SIZE], unsigned *count);

#endif
