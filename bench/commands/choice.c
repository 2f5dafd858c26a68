/* Matches words against rows. */
#include "commands/choice.h"

#include "measure/errors.h"

#include <stdio.h>
#include <string.h>

const char *const place_names[PLACES] = {"cpu", "stand-in", "gpu", "opencl"};
const struct part *const parts[] = {&basics_part,   &engine_part, &load_part,    &transfers_part,
                                    &batching_part, &peers_part,  &baseline_part};
const unsigned part_count = COUNT_OF(parts);

static bool names(const char *word, const struct part *part, const struct row *row,
                  bool has_baseline)
{
    char both[64];

    snprintf(both, sizeof both, "%s-%s", place_names[row->place], part->name);
    if (!word || !strcmp(word, place_names[row->place]))
        return has_baseline || part != &baseline_part;
    return !strcmp(word, row->name) || !strcmp(word, part->name) || !strcmp(word, both);
}

/* Writes the rows to chosen, unless that is NULL, and counts them. */
static unsigned find(char *const *words, int count, bool has_baseline, const struct row **chosen)
{
    unsigned found = 0;

    for (unsigned i = 0; i < part_count; i++) {
        for (const struct row *row = parts[i]->rows; row < parts[i]->rows + parts[i]->count;
             row++) {
            bool named = count == 0 && names(NULL, parts[i], row, has_baseline);

            for (int word = 0; word < count; word++)
                named |= names(words[word], parts[i], row, has_baseline);
            if (named && chosen)
                chosen[found] = row;
            found += named;
        }
    }
    return found;
}

const struct row **choose_rows(char *const *words, int count, bool has_baseline)
{
    const struct row **chosen;

    for (int i = 0; i < count; i++)
        if (!find(&words[i], 1, has_baseline, NULL))
            usage_error("there is no row called \"%s\"", words[i]);
    chosen = must_calloc(find(words, count, has_baseline, NULL) + 1, sizeof *chosen);
    find(words, count, has_baseline, chosen);
    return chosen;
}
