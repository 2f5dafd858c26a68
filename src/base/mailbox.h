/* Messages from any thread to the loop. Posting takes no lock and cannot fail. */
#ifndef EVG_MAILBOX_H
#define EVG_MAILBOX_H

#include "base/doorbell.h"

struct mail {
    struct mail *next;
    void (*open)(struct mail *mail); /* runs on the loop, and calls none of the caller's code */
};

struct mailbox {
    _Atomic(struct mail *) newest;
    struct doorbell bell;
    CACHE_GAP(gap);
    /* Loop only. It takes all posted mail as one batch, newest first, and reverses that into
     * sorted. */
    struct mail *unsorted, *sorted;
    uint64_t taken_at;    /* when it took this batch */
    uint64_t heard_until; /* it has opened all that was posted before this time */
};

/* The loop may free mail before this returns. */
static inline void mailbox_post(struct mailbox *box, struct mail *mail)
{
    struct mail *newest = atomic_load_explicit(&box->newest, memory_order_relaxed);

    do
        mail->next = newest;
    while (!atomic_compare_exchange_weak(&box->newest, &newest, mail));
    doorbell_ring(&box->bell);
}

/* Loop. */
static inline bool mailbox_has_batch(const struct mailbox *box)
{
    return box->unsorted || box->sorted;
}

static inline bool mailbox_has_mail(struct mailbox *box)
{
    return mailbox_has_batch(box) || atomic_load(&box->newest) != NULL;
}

/* Opens up to limit messages, oldest first. */
static inline void mailbox_open(struct mailbox *box, size_t limit, uint64_t now)
{
    enum { SORTS_PER_OPEN = 4 };
    struct mail *mail;

    if (!mailbox_has_batch(box)) {
        box->unsorted = atomic_exchange(&box->newest, NULL);
        box->heard_until = box->taken_at;
        box->taken_at = now;
    }
    for (size_t i = 0; i / SORTS_PER_OPEN < limit && (mail = box->unsorted); i++) {
        box->unsorted = mail->next;
        mail->next = box->sorted;
        box->sorted = mail;
    }
    for (size_t i = 0; i < limit && !box->unsorted && (mail = box->sorted); i++) {
        box->sorted = mail->next;
        mail->open(mail);
    }
}

static inline void mailbox_open_all(struct mailbox *box)
{
    while (mailbox_has_mail(box))
        mailbox_open(box, SIZE_MAX, 0);
}

#endif
