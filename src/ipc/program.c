/* Making a command ready for execve(). */
#include "ipc/program.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* Fills a block: pointers from `slot` on, and their strings from `text` on. */
struct filler {
    char **slot;
    char *text;
};

static const char *path_in(const char *const *env)
{
    for (; env && *env; env++) {
        if (strncmp(*env, "PATH=", strlen("PATH=")) == 0)
            return *env + strlen("PATH=");
    }
    return NULL;
}

/* The folders to look in, with colons between. An empty one stands for the name as it is. */
static const char *search_path(const covey_command *command)
{
    if (strchr(command->argv[0], '/'))
        return "";
    const char *path = path_in(command->env);
    if (!path)
        path = getenv("PATH");
    return path ? path : DEFAULT_PATH;
}

static void measure(const char *const *list, size_t *slots, size_t *text)
{
    for (; list && *list; list++, ++*slots)
        *text += strlen(*list) + 1;
    ++*slots;
}

static char **add_list(struct filler *filler, const char *const *list)
{
    char **first = filler->slot;
    for (; list && *list; list++) {
        *filler->slot++ = filler->text;
        filler->text = stpcpy(filler->text, *list) + 1;
    }
    *filler->slot++ = NULL;
    return first;
}

static char **add_paths(struct filler *filler, const char *path, const char *name)
{
    char **first = filler->slot;
    do {
        size_t length = strcspn(path, ":");
        *filler->slot++ = filler->text;
        filler->text = mempcpy(filler->text, path, length);
        if (length > 0)
            *filler->text++ = '/';
        filler->text = stpcpy(filler->text, name) + 1;
        path += length;
    } while (*path++ == ':');
    *filler->slot++ = NULL;
    return first;
}

int covey__program_new(struct covey__program **program, const covey_command *command)
{
    const char *const *env = command->env ? command->env : (const char *const *)environ;
    const char *const folder[] = {command->cwd, NULL};
    const char *path = search_path(command);
    size_t folders = 1;
    for (const char *at = path; *at; at++)
        folders += *at == ':';
    size_t slots = folders + 1;
    size_t text = strlen(path) + folders * (strlen(command->argv[0]) + 2);
    measure(command->argv, &slots, &text);
    measure(env, &slots, &text);
    measure(folder, &slots, &text);

    size_t size = sizeof **program + slots * sizeof(char *) + text;
    struct covey__program *made = malloc(size);
    if (!made)
        return covey__system_error(ENOMEM, "copy a command");
    struct filler filler = {(char **)(made + 1), (char *)made + size - text};
    made->size = size;
    made->paths = add_paths(&filler, path, command->argv[0]);
    made->argv = add_list(&filler, command->argv);
    made->env = add_list(&filler, env);
    made->folder = *add_list(&filler, folder);
    *program = made;
    return COVEY_OK;
}
