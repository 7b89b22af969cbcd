/* An intrusive, circular, doubly linked list. An unlinked node points at itself. */
#ifndef MW_BASE_LIST_H
#define MW_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define mw_container_of(pointer, type, member)                                                     \
    ((type *)((char *)(pointer) - offsetof(type, member)))

/* The body may unlink or free `node`, but no other. */
#define mw_list_for_each(node, head)                                                               \
    for (mw_list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head);           \
         (node) = node##_next, node##_next = (node)->next)

typedef struct mw_list {
    struct mw_list *prev, *next;
} mw_list;

static inline void mw_list_init(mw_list *node)
{
    node->prev = node->next = node;
}

static inline bool mw_list_empty(const mw_list *head)
{
    return head->next == head;
}

static inline bool mw_list_linked(const mw_list *node)
{
    return node->next != node;
}

static inline void mw_list_append(mw_list *head, mw_list *node)
{
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

/* Harmless on an unlinked node. */
static inline void mw_list_remove(mw_list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    mw_list_init(node);
}

static inline void mw_list_move(mw_list *head, mw_list *node)
{
    mw_list_remove(node);
    mw_list_append(head, node);
}

/* Unlinks and returns the first node, or NULL. */
static inline mw_list *mw_list_pop(mw_list *head)
{
    mw_list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->prev = head;
    mw_list_init(node);
    return node;
}

/* Moves all of `from` to the end of `to`. */
static inline void mw_list_splice(mw_list *to, mw_list *from)
{
    if (mw_list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    mw_list_init(from);
}

#endif
