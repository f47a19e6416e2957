/* Named moments at which a test build can kill the process. Other builds compile them away. */
#ifndef COVEY_BASE_KILL_POINT_H
#define COVEY_BASE_KILL_POINT_H

#ifdef COVEY_KILL_POINTS
/* Supplied by the test program. */
void covey__kill_point(const char *name);
#define COVEY__KILL_POINT(name) covey__kill_point(name)
#else
#define COVEY__KILL_POINT(name) ((void)0)
#endif

#endif
