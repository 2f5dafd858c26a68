/* Records a step's mistake, its chosen stream and its uses. */
#include "steps/add.h"

#include <stdarg.h>
#include <stdio.h>

bool evg_mistake(const struct step_title *title, int status, const char *format, ...)
{
    struct evgpu_chain *chain = title->chain;
    struct why cause, sentence;
    va_list args;

    va_start(args, format);
    (void)vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    evg_step_sentence(chain->step_count, title->what, title->kernel, cause.text, &sentence);
    chain->mistake = status;
    evg_chain_explain(chain, sentence.text);
    return false;
}

void evg_misuse(struct evgpu_chain *chain, int status, const char *call, const char *sentence)
{
    struct why why;

    chain->mistake = evg_fail(&why, status, "%s: %s", call, sentence);
    evg_chain_explain(chain, why.text);
}

void evg_step_choose_stream(struct step *step)
{
    const struct extras *extras = chain_of(step)->extras;
    struct evgpu_stream *stream = extras ? extras->streams[step->role] : NULL;

    if (!stream || stream->dev != step->dev || step->place != ON_STREAM)
        return;
    step->stream = stream;
    step->chosen = true;
    stream_ref(stream);
}

void evg_use_part(struct step *step, uint32_t *number, struct evgpu_buf *buf, uint32_t part,
                  uint32_t flags, bool covers)
{
    /* A launch with no thread blocks writes nothing. */
    if (flags & ACCESS_WRITE && !(step->place == NOWHERE && step->task.command.kind == BE_LAUNCH))
        flags |= ACCESS_SPOILS | (covers ? ACCESS_MENDS : 0);
    if (covers && flags & ACCESS_WRITE &&
        (step->place == IN_PASSING || step->task.command.kind == BE_FILL ||
         be_is_copy(&step->task.command)))
        flags |= ACCESS_COVERS;
    if (step->place == IN_PASSING && flags & ACCESS_WRITE)
        flags |= ACCESS_DISCARDS;
    else if (flags & (step->place == NOWHERE ? ACCESS_MENDS : ACCESS_WRITE))
        flags |= ACCESS_STORES;
    step_set_use(step, (*number)++, buf, part, flags);
}

void evg_use_buffer(struct step *step, uint32_t *number, uint16_t position, struct evgpu_buf *buf,
                    size_t offset, size_t size, uint32_t flags, bool covers)
{
    evg_use_part(step, number, buf, WHOLE, buf->parts ? 0 : flags, covers);
    uses_of(step)[*number - 1].position = position;
    if (position != NOT_PASSED)
        step->task.command.where[position] = (struct be_arg){&buf->memory, offset, size};
}

void evg_use_range(struct step *step, uint32_t *number, uint16_t position, struct evgpu_buf *buf,
                   size_t offset, size_t size, uint32_t flags)
{
    evg_use_buffer(step, number, position, buf, offset, size, flags, size == buf->size);
    if (LIKELY(!buf->parts) || !flags)
        return;

    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t part = range.first; part < range.first + range.count; part++)
        evg_use_part(step, number, buf, part, flags, range_covers_part(buf, offset, size, part));
}
