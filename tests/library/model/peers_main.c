/* Runs episodes of the model check of peers. */
#include "peers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { EPISODE_SECONDS = 180 };

int main(int argc, char **argv)
{
    if (argc != 5) {
        fputs("usage: peers SEED EPISODES DEVICE DEVICE\n", stderr);
        return 2;
    }

    struct peer_episode episode = {
        strtoull(argv[1], NULL, 10), {argv[3], argv[4]}, MAX_MOVES, false};
    struct peer_tally tally = {0};

    for (long count = strtol(argv[2], NULL, 10); count > 0; count--, episode.seed++) {
        alarm(EPISODE_SECONDS);
        run_peer_episode(&episode, &tally);
    }
    printf("%" PRIu64 " transfers, of which %" PRIu64 " succeeded\n", tally.transfers,
           tally.succeeded);
    return !tally.succeeded || tally.succeeded == tally.transfers; /* then it has judged little */
}
