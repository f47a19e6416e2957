/* A function's identity in a form that another process can use: module, build id and offset. */
#ifndef COVEY_LINUX_SYMBOL_H
#define COVEY_LINUX_SYMBOL_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Any function; cast it back to its own type before calling it. */
typedef void covey__code(void);

struct covey__build_id {
    unsigned char bytes[32]; /* padded with zeros, or folded to fit */
};

/* Plain data, of which only the first covey__symbol_size() bytes need to travel. */
struct covey__symbol {
    uint64_t offset;
    struct covey__build_id build;
    char names[2 * PATH_MAX]; /* the loader's name, then the full path; empty for the program */
};

int covey__symbol_of(struct covey__symbol *symbol, covey__code *code);

static inline bool covey__symbol_is_in_program(const struct covey__symbol *symbol)
{
    return symbol->names[0] == '\0';
}

/* It changes whenever a library is unloaded, after which its addresses may mean something else. */
uint64_t covey__library_unloads(void);

size_t covey__symbol_size(const struct covey__symbol *symbol);

/* Finds the function here, loading its library if need be. Another build of that is an error. */
int covey__symbol_find(const struct covey__symbol *symbol, covey__code **code);

/* The program's own build id. One linked without any gets a digest of its layout. */
struct covey__build_id covey__program_build_id(void);

#endif
