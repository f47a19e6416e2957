/* Where a fresh run of the program finds the libraries that this run started with. */
#ifndef COVEY_LINUX_PROCESS_LIBRARY_PATH_H
#define COVEY_LINUX_PROCESS_LIBRARY_PATH_H

#define COVEY__LIBRARY_PATH "LD_LIBRARY_PATH"

/* Call it at the start of main(), before the program can change its folder or its environment. */
void covey__library_path_remember(void);

/*
 * Gives "LD_LIBRARY_PATH=" with the remembered folders and then the variable's present value, or
 * NULL if memory is short. The caller frees it.
 */
char *covey__library_path_setting(void);

#endif
