/* Commands: checking one, starting it, and carrying it to a worker as plain bytes. */
#include "ipc/command.h"

#include "ipc/program.h"
#include "ipc/sink.h"
#include "ipc/subprocess.h"
#include "linux/sizes.h"

#include <string.h>

#define DEFAULT_MAX_OUTPUT ((uint64_t)64 << 20)
#define MAGIC "covey-command-1"

/* The start of a packed command. Its words follow, each with a zero, and then its input. */
struct packed {
    char magic[16];
    covey_command command; /* of its pointers, only whether they are NULL counts */
    uint64_t arguments;
    uint64_t variables;
};

static int read_command(covey_command *command, const covey_command *given)
{
    if (!given)
        return covey__error(COVEY_EINVAL, "the command is NULL");
    int status = covey__read_options(command, sizeof *command, given, "covey_command");
    if (status != COVEY_OK)
        return status;
    if (!command->argv || !command->argv[0] || !command->argv[0][0])
        return covey__error(COVEY_EINVAL, "the command's argv names no program");
    if (command->time_limit_ns < 0)
        return covey__error(COVEY_EINVAL, "the time limit is negative");
    if ((command->inherit_output | command->unchecked) & ~1)
        return covey__error(COVEY_EINVAL, "inherit_output and unchecked must be 0 or 1");
    if (command->reserved)
        return covey__error(COVEY_ENOTSUP, "the command's reserved field is set");
    if (command->inherit_output && command->max_output > 0)
        return covey__error(COVEY_ENOTSUP, "output that is inherited cannot have a max_output");
    for (const char *const *variable = command->env; variable && *variable; variable++) {
        if (!strchr(*variable, '='))
            return covey__error(COVEY_EINVAL, "\"%.100s\" in env is not NAME=value", *variable);
    }
    return covey__check_bytes(command->input, command->input_size, "an input");
}

int covey_command_start(const covey_command *command, covey_future **future)
{
    if (future)
        *future = NULL;
    covey_command full;
    struct covey__program *program = NULL;
    int status = read_command(&full, command);
    if (status == COVEY_OK)
        status = covey__program_new(&program, &full);
    if (status != COVEY_OK)
        return status;
    if (full.max_output == 0)
        full.max_output = DEFAULT_MAX_OUTPUT;
    struct covey__process_spec spec = {.program = program, .time_limit_ns = full.time_limit_ns};
    status = covey__subprocess_start(&spec, &full, future);
    free(program);
    return status;
}

/* Adds the words' sizes to `*size`, after copying them to that offset if there is a `block`. */
static uint64_t write_words(char *block, size_t *size, const char *const *words)
{
    uint64_t count = 0;
    for (; words && words[count]; count++) {
        size_t length = strlen(words[count]) + 1;
        if (block)
            memcpy(block + *size, words[count], length);
        *size += length;
    }
    return count;
}

/* Returns the size of the packed command, and writes it if there is a `block`. */
static size_t write_command(char *block, const covey_command *command)
{
    struct packed packed = {.magic = MAGIC, .command = *command};
    size_t size = sizeof packed;
    packed.arguments = write_words(block, &size, command->argv);
    packed.variables = write_words(block, &size, command->env);
    write_words(block, &size, (const char *const[]){command->cwd, NULL});
    if (block)
        memcpy(block, &packed, sizeof packed);
    if (block && command->input_size > 0)
        memcpy(block + size, command->input, command->input_size);
    return size + command->input_size;
}

int covey_command_pack(const covey_command *command, void **arg, size_t *size)
{
    covey_command full;
    struct covey__sink sink = {0};
    int status = read_command(&full, command);
    if (status == COVEY_OK)
        status = covey__sink_reserve(&sink, write_command(NULL, &full));
    if (status == COVEY_OK)
        write_command(sink.data, &full);
    return covey__sink_hand_out(&sink, status, arg, size);
}

/* Points `count` of `words` at the strings from `*at` on. Returns false if they pass `end`. */
static bool read_words(const char **at, const char *end, const char **words, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        const char *zero = memchr(*at, '\0', (size_t)(end - *at));
        if (!zero)
            return false;
        words[i] = *at;
        *at = zero + 1;
    }
    return true;
}

static int not_packed(void)
{
    return covey__error(COVEY_EINVAL, "the argument was not made by covey_command_pack()");
}

int covey__command_start_packed(const char *arg, size_t size, covey_future **future)
{
    struct packed packed;
    if (size < sizeof packed || memcmp(arg, MAGIC, sizeof MAGIC) != 0)
        return not_packed();
    memcpy(&packed, arg, sizeof packed);
    if (packed.arguments > size || packed.variables > size)
        return not_packed();
    const char **argv = calloc((size_t)(packed.arguments + packed.variables) + 2, sizeof *argv);
    if (!argv)
        return covey__system_error(ENOMEM, "unpack a command");
    const char **env = argv + packed.arguments + 1;
    const char *at = arg + sizeof packed;
    const char *end = arg + size;
    covey_command command = packed.command;
    bool whole = read_words(&at, end, argv, packed.arguments) &&
                 read_words(&at, end, env, packed.variables) &&
                 read_words(&at, end, &command.cwd, command.cwd != NULL) &&
                 command.input_size == (size_t)(end - at);
    command.size = sizeof command;
    command.argv = argv;
    command.env = command.env ? env : NULL;
    command.input = at;
    int status = whole ? covey_command_start(&command, future) : not_packed();
    free(argv);
    return status;
}
