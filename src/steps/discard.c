/* evgpu_discard(): a write of the whole buffer that does nothing. Accepting it may give the buffer
 * other memory. A host buffer's bytes can be read at any time, so there it is a fill. */
#include "steps/args.h"
#include "steps/fill.h"

static void rename_target(struct step *step)
{
    evg_buf_rename(uses_of(step)[0].buf);
}

void evgpu_discard(struct evgpu_chain *chain, struct evgpu_buf *buf)
{
    static const struct step_type type = {.name = "discard", .accept = rename_target};
    const struct step_title title = {chain, type.name, NULL};
    size_t size = EVGPU_TO_END;
    uint32_t number = 0;

    if (!can_add(&title) || !evg_check_range(&title, "its target", buf, 0, &size, true))
        return;
    if (buf_on_host(buf) && buf_is_cleared(buf)) {
        evg_fill_add(&title, buf, 0, size, 0);
        return;
    }

    struct step *step = step_add(
        chain,
        &(struct step_shape){.place = IN_PASSING, .type = &type, .uses = range_uses(buf, 0, size)});

    if (step)
        evg_use_range(step, &number, NOT_PASSED, buf, 0, size, ACCESS_WRITE);
}
