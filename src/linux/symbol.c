/*
 * A function's identity in a form that another process can use.
 *
 * Workers avoid dl_iterate_phdr(): its lock stays held in a child that is forked while another
 * thread is inside it, where that of dladdr() and dlopen() is reset.
 */
#include "linux/symbol.h"

#include "base/error.h"
#include "linux/memory.h"
#include "linux/sync.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* A loaded program or library. */
struct module {
    uintptr_t bias; /* what the loader added to the addresses in its headers */
    const ElfW(Phdr) * headers;
    size_t count;
};

static const void *at_address(uintptr_t address)
{
    return (const void *)address; // NOLINT(performance-no-int-to-ptr): ELF speaks in numbers
}

static struct module program(void)
{
    uintptr_t headers = getauxval(AT_PHDR);
    struct module module = {.headers = at_address(headers), .count = getauxval(AT_PHNUM)};
    for (size_t i = 0; i < module.count; i++) {
        const ElfW(Phdr) *header = &module.headers[i];
        if (header->p_type == PT_PHDR || header->p_type == PT_LOAD) {
            /* PT_PHDR comes first if there is one; if not, the headers are on the first page. */
            uintptr_t page = headers & ~(getauxval(AT_PAGESZ) - 1);
            module.bias = (header->p_type == PT_PHDR ? headers : page) - header->p_vaddr;
            break;
        }
    }
    return module;
}

/* Gives the loader's name for the library, or NULL if the address is in none. */
static const char *library_at(const void *address, struct module *module)
{
    Dl_info info;
    if (!dladdr(address, &info) || !info.dli_fbase)
        return NULL;
    const ElfW(Ehdr) *file = info.dli_fbase;
    *module = (struct module){(uintptr_t)file, at_address((uintptr_t)file + file->e_phoff),
                              file->e_phnum};
    for (size_t i = 0; i < module->count; i++) {
        if (module->headers[i].p_type == PT_LOAD) {
            module->bias -= module->headers[i].p_vaddr - module->headers[i].p_offset;
            break;
        }
    }
    return info.dli_fname;
}

static bool holds(const struct module *module, uintptr_t address)
{
    for (size_t i = 0; i < module->count; i++) {
        const ElfW(Phdr) *header = &module->headers[i];
        if (header->p_type == PT_LOAD && address - module->bias - header->p_vaddr < header->p_memsz)
            return true;
    }
    return false;
}

/* It also reads the gaps that AddressSanitizer leaves between constants. */
__attribute__((no_sanitize("address"))) static void fold(struct covey__build_id *id,
                                                         const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char *byte = &id->bytes[i % sizeof id->bytes];
        *byte = (unsigned char)(*byte * 31 + ((const unsigned char *)data)[i]);
    }
}

/* For a module that was linked without a build id. A rebuilt library often keeps its layout. */
static struct covey__build_id digest(const struct module *module)
{
    struct covey__build_id id = {{0}};
    fold(&id, module->headers, module->count * sizeof *module->headers);
    for (size_t i = 0; module->headers != program().headers && i < module->count; i++) {
        const ElfW(Phdr) *header = &module->headers[i];
        if (header->p_type == PT_LOAD && (header->p_flags & (PF_R | PF_W)) == PF_R)
            fold(&id, at_address(module->bias + header->p_vaddr), header->p_filesz);
    }
    return id;
}

static struct covey__build_id build_id(const struct module *module)
{
    for (size_t i = 0; i < module->count; i++) {
        const ElfW(Phdr) *header = &module->headers[i];
        size_t align = header->p_align == 8 ? 8 : 4;
        for (size_t at = 0;
             header->p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) < header->p_memsz;) {
            const ElfW(Nhdr) *note = at_address(module->bias + header->p_vaddr + at);
            size_t text = covey__round_up(sizeof *note + note->n_namesz, align);
            if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
                memcmp(note + 1, "GNU", 4) == 0) {
                struct covey__build_id id = {{0}};
                fold(&id, (const char *)note + text, note->n_descsz);
                return id;
            }
            at += covey__round_up(text + note->n_descsz, align);
        }
    }
    return digest(module);
}

struct covey__build_id covey__program_build_id(void)
{
    struct module module = program();
    return build_id(&module);
}

/* The kernel's record of the file is still right after a change of folder; the loader's is not. */
static void find_path(char path[PATH_MAX], uintptr_t address, const char *name)
{
    snprintf(path, PATH_MAX, "%s", name);
    FILE *maps = name[0] == '/' ? NULL : fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, maps) > 0) {
        char *at = line;
        uintptr_t start = (uintptr_t)strtoull(at, &at, 16);
        uintptr_t end = (uintptr_t)strtoull(at + 1, &at, 16);
        if (start <= address && address < end && (at = strchr(at, '/')))
            snprintf(path, PATH_MAX, "%.*s", (int)strcspn(at, "\n"), at);
    }
    free(line);
    fclose(maps);
}

static const char *path_of(const struct covey__symbol *symbol)
{
    return symbol->names + strlen(symbol->names) + 1;
}

int covey__symbol_of(struct covey__symbol *symbol, covey__code *code)
{
    uintptr_t address = (uintptr_t)code;
    struct module module = program();
    symbol->names[0] = '\0';
    symbol->names[1] = '\0';
    if (!holds(&module, address)) {
        const char *name = library_at(at_address(address), &module);
        if (!name || !name[0] || strlen(name) >= PATH_MAX)
            return covey__error(COVEY_EINVAL, "the function is in neither the program nor a shared "
                                              "library, so no other process can run it");
        size_t size = strlen(name) + 1;
        memcpy(symbol->names, name, size);
        find_path(symbol->names + size, address, name);
    }
    symbol->offset = address - module.bias;
    symbol->build = build_id(&module);
    return COVEY_OK;
}

/* Held across every fork, so that no child inherits the loader's lock from the call below. */
static covey__mutex counting;
static atomic_bool is_guarded;

static void lock_counting(void)
{
    covey__lock(&counting);
}

static void unlock_counting(void)
{
    covey__unlock(&counting);
}

static void guard_forks(void)
{
    atomic_store(&is_guarded, pthread_atfork(lock_counting, unlock_counting, unlock_counting) == 0);
}

static int read_unloads(struct dl_phdr_info *info, size_t size, void *unloads)
{
    (void)size;
    *(uint64_t *)unloads = info->dlpi_subs;
    return 1;
}

uint64_t covey__library_unloads(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Atomic uint64_t calls;
    pthread_once(&once, guard_forks);
    if (!atomic_load(&is_guarded))
        return atomic_fetch_add(&calls, 1);
    uint64_t unloads = 0;
    lock_counting();
    dl_iterate_phdr(read_unloads, &unloads);
    unlock_counting();
    return unloads;
}

size_t covey__symbol_size(const struct covey__symbol *symbol)
{
    const char *path = path_of(symbol);
    return (size_t)(path + strlen(path) + 1 - (const char *)symbol);
}

/* The library stays loaded for the rest of the process's life. */
static int load(const struct covey__symbol *symbol, struct module *module)
{
    void *handle = dlopen(symbol->names, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        handle = dlopen(path_of(symbol), RTLD_LAZY);
    struct link_map *map = NULL;
    if (handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && library_at(map->l_ld, module))
        return COVEY_OK;
    const char *cause = dlerror();
    return covey__error(COVEY_ESYSTEM, "the worker cannot load the task's library: %s",
                        cause ? cause : path_of(symbol));
}

int covey__symbol_find(const struct covey__symbol *symbol, covey__code **code)
{
    struct module module = program();
    int status = symbol->names[0] ? load(symbol, &module) : COVEY_OK;
    if (status != COVEY_OK)
        return status;
    struct covey__build_id found = build_id(&module);
    if (memcmp(&found, &symbol->build, sizeof found) != 0)
        return covey__error(COVEY_EINVAL, "the worker has another build of %s than the submitter",
                            symbol->names[0] ? path_of(symbol) : "the program");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF speaks in numbers
    *code = (covey__code *)(module.bias + (uintptr_t)symbol->offset);
    return COVEY_OK;
}
