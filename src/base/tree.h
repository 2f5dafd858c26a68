/* Nodes ordered by a number: deadlines by time, extents by address. Intrusive, so adding one
 * cannot fail. */
#ifndef EVG_TREE_H
#define EVG_TREE_H

#include "base/base.h"

struct tree_node {
    struct tree_node *child[2];
    uint64_t key; /* 0 while it is in no tree */
};

struct tree {
    struct tree_node *root;
};

/* Each takes O(log n). Only a key above 0 shows that a node is in a tree. */
void evg_tree_add(struct tree *tree, struct tree_node *node, uint64_t key);
void evg_tree_remove(struct tree *tree, struct tree_node *node);
struct tree_node *evg_tree_first(const struct tree *tree);
/* The last node whose key is at most key, or NULL. */
struct tree_node *evg_tree_floor(const struct tree *tree, uint64_t key);
/* Calls visit for each node whose key is from low to high. Stops and returns true if a call
 * does. */
bool evg_tree_visit(const struct tree *tree, uint64_t low, uint64_t high,
                    bool (*visit)(struct tree_node *node, void *arg), void *arg);

#endif
