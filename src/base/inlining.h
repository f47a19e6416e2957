/* What to tell the compiler about the way of a small task. */
#ifndef COVEY_BASE_INLINING_H
#define COVEY_BASE_INLINING_H

/*
 * Inlines all that a function calls, from other files too where the build allows that. Defaults
 * then fold away, and one call of covey__this_thread() serves for all. Whatever it reaches that
 * is large or recursive needs COVEY__OUT_OF_LINE, or gcc takes minutes to link.
 */
#define COVEY__FLATTEN __attribute__((flatten))

/* Keeps a function that small tasks seldom need out of those. */
#define COVEY__OUT_OF_LINE __attribute__((noinline))

#endif
