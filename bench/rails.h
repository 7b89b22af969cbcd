/* What bench/rails.c runs on: a fabric that moves no bytes. */
#ifndef BENCH_RAILS_H
#define BENCH_RAILS_H

/* Takes the program's further arguments, and gives the protocol. */
const char *prepare_fabric(int count, char **arguments);

#endif
