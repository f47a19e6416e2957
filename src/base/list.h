/* A circular, doubly linked list whose links sit inside the things listed. */
#ifndef COVEY_BASE_LIST_H
#define COVEY_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* The struct that has `*pointer` as its `member`. */
#define COVEY__CONTAINER(pointer, type, member)                                                    \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Both a link and, on its own, the head of a list. */
struct covey__link {
    struct covey__link *next;
    struct covey__link *previous;
};

static inline void covey__list_init(struct covey__link *list)
{
    list->next = list;
    list->previous = list;
}

static inline bool covey__list_empty(const struct covey__link *list)
{
    return list->next == list;
}

/* Puts `link` before `next`, which is at the end if `next` is the head. */
static inline void covey__list_insert(struct covey__link *next, struct covey__link *link)
{
    link->next = next;
    link->previous = next->previous;
    next->previous->next = link;
    next->previous = link;
}

static inline void covey__list_remove(struct covey__link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

/*
 * Takes out the first link of a list that has one. Use this in a loop that empties a list: with
 * covey__list_remove(), gcc 12 has been seen to miss that the head changes.
 */
static inline struct covey__link *covey__list_pop(struct covey__link *list)
{
    struct covey__link *first = list->next;
    list->next = first->next;
    first->next->previous = list;
    return first;
}

#endif
