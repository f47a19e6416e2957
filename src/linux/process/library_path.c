/* Where a fresh run of the program finds the libraries that this run started with. */
#include "linux/process/library_path.h"

#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Absolute folders, each with a colon before it; or NULL. Constant once there are threads. */
static char *remembered;

static void add_folder(const char *folder, size_t length)
{
    char base[PATH_MAX] = "";
    bool is_relative = folder[0] != '/' && folder[0] != '$'; /* the loader expands $ORIGIN */
    char *longer;
    if ((is_relative && !getcwd(base, sizeof base)) ||
        asprintf(&longer, "%s:%s%s%.*s", remembered ? remembered : "", base, is_relative ? "/" : "",
                 (int)length, folder) < 0)
        return;
    free(remembered);
    remembered = longer;
}

/* A library has a relative name if a relative run path led to it. */
static int add_if_relative(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    (void)context;
    const char *name = library->dlpi_name;
    const char *slash = name ? strrchr(name, '/') : NULL;
    if (slash && name[0] != '/')
        add_folder(name, (size_t)(slash - name));
    return 0;
}

void covey__library_path_remember(void)
{
    for (const char *rest = getenv(COVEY__LIBRARY_PATH); rest && *rest;) {
        size_t length = strcspn(rest, ":;");
        add_folder(rest, length);
        rest += length;
        if (*rest && !*++rest)
            add_folder("", 0); /* an empty entry stands for the working folder */
    }
    dl_iterate_phdr(add_if_relative, NULL);
}

char *covey__library_path_setting(void)
{
    const char *present = getenv(COVEY__LIBRARY_PATH);
    const char *separator = remembered && present && *present ? ":" : "";
    char *setting;
    return asprintf(&setting, COVEY__LIBRARY_PATH "=%s%s%s", remembered ? remembered + 1 : "",
                    separator, present ? present : "") < 0
               ? NULL
               : setting;
}
