/*
 * The file behind a program or library of this process, and the names of its functions.
 *
 * Every call is async-signal-safe: none allocates, takes a lock or asks the dynamic loader.
 */
#ifndef COVEY_LINUX_MODULE_FILE_H
#define COVEY_LINUX_MODULE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One executable mapping. Start it zeroed. */
struct covey__module_file {
    uintptr_t start;
    uintptr_t end;
    uintptr_t bias;             /* an address minus this is what addr2line takes */
    const unsigned char *image; /* the whole file, or NULL if it cannot be read */
    size_t size;
    char path[1024];
};

/* Moves on to the module that has code at `address`. Returns false if there is none. */
bool covey__module_file_find(struct covey__module_file *module, uintptr_t address);

/* Moves on to the module at the next higher address. Returns false after the last. */
bool covey__module_file_next(struct covey__module_file *module);

void covey__module_file_close(struct covey__module_file *module);

/* The name of the function around `address`, or NULL. It lasts until the module moves on. */
const char *covey__module_function_at(const struct covey__module_file *module, uintptr_t address);

/* The address of a function, even a hidden one, or 0. */
uintptr_t covey__module_function_named(const struct covey__module_file *module, const char *name);

#endif
