/* The file behind a program or library of this process, and the names of its functions. */
#include "linux/module_file.h"

#include "linux/descriptor.h"
#include "linux/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* /proc/self/maps, a character at a time. */
struct reader {
    int fd;
    size_t at;
    size_t length;
    char buffer[2048];
};

/* Gives a newline at the end, and a length of 0. */
static char next_character(struct reader *reader)
{
    if (reader->at == reader->length) {
        ssize_t length;
        while ((length = read(reader->fd, reader->buffer, sizeof reader->buffer)) < 0 &&
               errno == EINTR)
            continue;
        reader->at = 0;
        reader->length = length > 0 ? (size_t)length : 0;
    }
    return (char)(reader->length > 0 ? reader->buffer[reader->at++] : '\n');
}

/* Cuts a line that is too long. Returns false at the end. */
static bool read_line(struct reader *reader, char *line, size_t size)
{
    size_t length = 0;
    for (char character; (character = next_character(reader)) != '\n';) {
        if (length < size - 1)
            line[length++] = character;
    }
    line[length] = '\0';
    return length > 0;
}

/* Also passes the character after the number. */
static uintptr_t read_hex(const char **text)
{
    uintptr_t value = 0;
    for (; (**text >= '0' && **text <= '9') || (**text >= 'a' && **text <= 'f'); ++*text)
        value = value << 4 | (uintptr_t)(**text <= '9' ? **text - '0' : **text - 'a' + 10);
    *text += **text != '\0';
    return value;
}

/* A line reads "START-END r-xp OFFSET DEVICE INODE PATH". */
static bool parse_mapping(struct covey__module_file *module, uintptr_t *offset)
{
    const char *at = module->path;
    module->start = read_hex(&at);
    module->end = read_hex(&at);
    if (strlen(at) < sizeof "r-xp" || at[2] != 'x')
        return false;
    at += sizeof "r-xp";
    *offset = read_hex(&at);
    at += strcspn(at, "/[");
    memmove(module->path, at, strlen(at) + 1);
    return module->path[0] != '\0';
}

/* A part of the file, or NULL if it lies outside. */
static const void *part(const struct covey__module_file *module, uint64_t offset, uint64_t size)
{
    bool inside = module->image && offset <= module->size && size <= module->size - offset;
    return inside ? module->image + offset : NULL;
}

static const ElfW(Ehdr) * elf_header(const struct covey__module_file *module)
{
    const ElfW(Ehdr) *header = part(module, 0, sizeof *header);
    return header && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 ? header : NULL;
}

static void map_image(struct covey__module_file *module)
{
    int fd = module->path[0] == '/' ? open(module->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0) {
        module->size = (size_t)status.st_size;
        void *image = mmap(NULL, module->size, PROT_READ, MAP_PRIVATE, fd, 0);
        module->image = image != MAP_FAILED ? image : NULL;
    }
    covey__close(&fd);
}

/* Without the file, addresses count as offsets in it, which is how most linkers lay code out. */
static void find_bias(struct covey__module_file *module, uintptr_t offset)
{
    module->bias = module->start - offset;
    const ElfW(Ehdr) *header = elf_header(module);
    const ElfW(Phdr) *segments =
        header ? part(module, header->e_phoff, header->e_phnum * sizeof *segments) : NULL;
    for (size_t i = 0; segments && i < header->e_phnum; i++) {
        const ElfW(Phdr) *segment = &segments[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            segment->p_offset + segment->p_filesz > offset) {
            module->bias -= segment->p_vaddr - segment->p_offset;
            return;
        }
    }
}

/* Opens the first executable mapping that ends above `address`. */
static bool open_above(struct covey__module_file *module, uintptr_t address)
{
    covey__module_file_close(module);
    struct reader reader = {.fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC)};
    uintptr_t offset = 0;
    bool found = false;
    while (!found && read_line(&reader, module->path, sizeof module->path))
        found = parse_mapping(module, &offset) && module->end > address;
    covey__close(&reader.fd);
    if (found) {
        map_image(module);
        find_bias(module, offset);
    } else {
        covey__module_file_close(module);
    }
    return found;
}

bool covey__module_file_find(struct covey__module_file *module, uintptr_t address)
{
    return (module->start <= address && address < module->end) ||
           (open_above(module, address) && module->start <= address);
}

bool covey__module_file_next(struct covey__module_file *module)
{
    return open_above(module, module->end);
}

void covey__module_file_close(struct covey__module_file *module)
{
    covey__unmap((void *)module->image, module->size);
    module->image = NULL;
    module->start = 0;
    module->end = 0;
}

struct symbol_table {
    const ElfW(Sym) * symbols;
    size_t count;
    const char *names; /* ends with a terminator */
    size_t names_size;
};

/* The full table has static functions too. A stripped file has only that of its exports. */
static struct symbol_table symbols_of(const struct covey__module_file *module)
{
    struct symbol_table table = {0};
    const ElfW(Ehdr) *header = elf_header(module);
    const ElfW(Shdr) *sections =
        header ? part(module, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;
    for (size_t i = 0; sections && i < header->e_shnum; i++) {
        const ElfW(Shdr) *section = &sections[i];
        bool wanted =
            section->sh_type == SHT_SYMTAB || (section->sh_type == SHT_DYNSYM && table.count == 0);
        if (!wanted || section->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *strings = &sections[section->sh_link];
        struct symbol_table found = {part(module, section->sh_offset, section->sh_size),
                                     section->sh_size / sizeof *found.symbols,
                                     part(module, strings->sh_offset, strings->sh_size),
                                     strings->sh_size};
        if (found.symbols && found.names && found.names_size > 0 &&
            found.names[found.names_size - 1] == '\0')
            table = found;
    }
    return table;
}

static bool is_function(const struct symbol_table *table, const ElfW(Sym) * symbol)
{
    return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
           symbol->st_name < table->names_size;
}

const char *covey__module_function_at(const struct covey__module_file *module, uintptr_t address)
{
    struct symbol_table table = symbols_of(module);
    for (size_t i = 0; i < table.count; i++) {
        const ElfW(Sym) *symbol = &table.symbols[i];
        if (address - module->bias - symbol->st_value < symbol->st_size &&
            is_function(&table, symbol))
            return table.names + symbol->st_name;
    }
    return NULL;
}

uintptr_t covey__module_function_named(const struct covey__module_file *module, const char *name)
{
    struct symbol_table table = symbols_of(module);
    for (size_t i = 0; i < table.count; i++) {
        const ElfW(Sym) *symbol = &table.symbols[i];
        uintptr_t address = module->bias + symbol->st_value;
        if (is_function(&table, symbol) && module->start <= address && address < module->end &&
            strcmp(table.names + symbol->st_name, name) == 0)
            return address;
    }
    return 0;
}
