/* The frames of the code that a signal has interrupted, as text. */
#include "debug/backtrace.h"

#include "linux/module_file.h"

#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#ifdef __GLIBC__
#include <execinfo.h>
#else
#define backtrace(frames, most) ((void)(frames)) /* musl has no unwinder: one frame must do */
#endif

#define MOST_FRAMES 256
#define LONGEST_NAME 400

/* Static, since a handler's stack is small and these must outlast a jump. */
static void *frames[MOST_FRAMES];
static struct covey__module_file module;
static sigjmp_buf before_unwinding;
static volatile sig_atomic_t unwinding;

struct line {
    size_t length;
    char bytes[LONGEST_NAME + sizeof module.path + 128];
};

void covey__backtrace_prepare(void)
{
    void *frame;
    backtrace(&frame, 1);
}

static void add_text(struct line *line, const char *text, size_t most)
{
    size_t length = strnlen(text, most);
    memcpy(line->bytes + line->length, text, length);
    line->length += length;
}

static void add_number(struct line *line, const char *before, uintptr_t number, unsigned base)
{
    char digits[24] = "";
    char *first = digits + sizeof digits - 1;
    do {
        *--first = "0123456789abcdef"[number % base];
        number /= base;
    } while (number != 0);
    add_text(line, before, strlen(before));
    add_text(line, first, strlen(first));
}

/* As in "#1 parse_row (/usr/bin/importer+0x11a9), 40 times". */
static void write_frame(struct covey__stack_text *text, size_t number, uintptr_t address,
                        size_t times)
{
    struct line line = {0};
    add_number(&line, "#", number, 10);
    if (covey__module_file_find(&module, address)) {
        const char *name = covey__module_function_at(&module, address);
        add_text(&line, " ", 1);
        add_text(&line, name ? name : "??", LONGEST_NAME);
        add_text(&line, " (", 2);
        add_text(&line, module.path, sizeof module.path);
        add_number(&line, "+0x", address - module.bias, 16);
    } else {
        add_number(&line, " ?? (0x", address, 16);
    }
    add_text(&line, ")", 1);
    if (times > 1) {
        add_number(&line, ", ", times, 10);
        add_text(&line, " times", strlen(" times"));
    }
    add_text(&line, "\n", 1);
    size_t size = atomic_load(&text->size);
    if (size + line.length <= sizeof text->bytes) {
        memcpy(text->bytes + size, line.bytes, line.length);
        atomic_store(&text->size, (uint32_t)(size + line.length));
    }
}

static uintptr_t program_counter(const ucontext_t *context)
{
#if defined(__x86_64__)
    return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    return (uintptr_t)context->uc_mcontext.pc;
#else
    (void)context;
    return 0;
#endif
}

/* After a call through a bad pointer, makes the context that of the call, so that it unwinds. */
static void return_to_caller(ucontext_t *context)
{
#if defined(__x86_64__)
    greg_t *registers = context->uc_mcontext.gregs;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): registers hold numbers
    registers[REG_RIP] = *(const greg_t *)registers[REG_RSP] - 1;
    registers[REG_RSP] += (greg_t)sizeof(greg_t);
#elif defined(__aarch64__)
    context->uc_mcontext.pc = context->uc_mcontext.regs[30] - 1;
#else
    (void)context;
#endif
}

/* Fills in `frames`, and returns the index of the first that is still to be written. */
static size_t unwind(ucontext_t *context, bool is_in_code)
{
    static mcontext_t original;
    original = context->uc_mcontext;
    memset(frames, 0, sizeof frames);
    if (sigsetjmp(before_unwinding, 1) == 0) {
        unwinding = 1;
        if (!is_in_code)
            return_to_caller(context);
        backtrace(frames, MOST_FRAMES);
    }
    unwinding = 0;
    uintptr_t interrupted = program_counter(context);
    context->uc_mcontext = original;
    for (size_t i = 0; i < MOST_FRAMES; i++) {
        if ((uintptr_t)frames[i] != interrupted)
            continue;
        if (is_in_code)
            return i + 1;
        frames[i] = (char *)frames[i] + 1;
        return i;
    }
    return 0;
}

void covey__backtrace_write(struct covey__stack_text *text, void *context, const void *outermost)
{
    uintptr_t address = program_counter(context);
    write_frame(text, 0, address, 1);
    size_t first = unwind(context, covey__module_file_find(&module, address));
    for (size_t i = first, next; i < MOST_FRAMES && frames[i] && frames[i] != outermost; i = next) {
        for (next = i + 1; next < MOST_FRAMES && frames[next] == frames[i];)
            next++;
        /* A return address may already belong to the next line, and the byte before it cannot. */
        write_frame(text, i - first + 1, (uintptr_t)frames[i] - 1, next - i);
    }
    covey__module_file_close(&module);
}

void covey__backtrace_recover(void)
{
    if (unwinding)
        siglongjmp(before_unwinding, 1);
}
