/* The tree is a treap. A node's weight is a hash of its address, which keeps the tree balanced
 * whatever the order of the keys. */
#include "base/tree.h"

static uint64_t weight(const struct tree_node *node)
{
    uint64_t bits = (uintptr_t)node;

    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

static bool after(const struct tree_node *a, const struct tree_node *b)
{
    return a->key != b->key ? a->key > b->key : (uintptr_t)a > (uintptr_t)b;
}

void evg_tree_add(struct tree *tree, struct tree_node *node, uint64_t key)
{
    struct tree_node **place = &tree->root;
    struct tree_node **ends[2] = {&node->child[0], &node->child[1]};

    node->key = key;
    while (*place && weight(*place) > weight(node))
        place = &(*place)->child[after(node, *place)];

    /* Splits the subtree that was at place into the new node's two children. */
    for (struct tree_node *rest = *place; rest;) {
        bool side = after(rest, node);

        *ends[side] = rest;
        ends[side] = &rest->child[!side];
        rest = rest->child[!side];
    }
    *ends[0] = *ends[1] = NULL;
    *place = node;
}

void evg_tree_remove(struct tree *tree, struct tree_node *node)
{
    struct tree_node **place = &tree->root;
    struct tree_node *parts[2] = {node->child[0], node->child[1]};

    while (*place != node)
        place = &(*place)->child[after(node, *place)];
    while (parts[0] && parts[1]) {
        bool side = weight(parts[1]) > weight(parts[0]);

        *place = parts[side];
        place = &parts[side]->child[!side];
        parts[side] = *place;
    }
    *place = parts[0] ? parts[0] : parts[1];
    node->key = 0;
}

struct tree_node *evg_tree_first(const struct tree *tree)
{
    struct tree_node *node = tree->root;

    while (node && node->child[0])
        node = node->child[0];
    return node;
}

struct tree_node *evg_tree_floor(const struct tree *tree, uint64_t key)
{
    struct tree_node *best = NULL;

    for (struct tree_node *node = tree->root; node; node = node->child[node->key <= key])
        if (node->key <= key)
            best = node;
    return best;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree */
bool evg_tree_visit(const struct tree *tree, uint64_t low, uint64_t high,
                    bool (*visit)(struct tree_node *node, void *arg), void *arg)
{
    for (struct tree_node *node = tree->root; node; node = node->child[node->key <= high])
        if (node->key >= low && node->key <= high &&
            (visit(node, arg) ||
             evg_tree_visit(&(struct tree){node->child[0]}, low, high, visit, arg)))
            return true;
    return false;
}
