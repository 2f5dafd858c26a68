/* Cuts copies and graphs into pieces, and makes the commands for each. Any thread. */
#include "transfer/cut.h"

static uint64_t weight_of_one(const struct be_device *dev, const struct be_command *command)
{
    if (command->kind != BE_SPANS || be_takes_rows(dev, command->spans))
        return 1;
    return (command->spans->count * MAX_COMMANDS + dev->max_spans - 1) / dev->max_spans;
}

uint64_t evg_command_weight(const struct be_device *dev, const struct be_command *command)
{
    if (command->kind != BE_GRAPH)
        return weight_of_one(dev, command);
    return command->graph->handle ? 1 : command->graph->weight;
}

struct stretch evg_whole_stretch(const struct be_command *command)
{
    return (struct stretch){.size = command->kind == BE_GRAPH ? command->graph->count
                                                              : command->where[0].size};
}

static struct evgpu_span span_at(const struct be_command *copy, size_t index)
{
    if (copy->kind == BE_SPANS)
        return be_span_at(copy->spans, index);
    return (struct evgpu_span){.size = copy->where[0].size};
}

struct evgpu_span evg_take_span(const struct be_command *copy, struct stretch *stretch)
{
    struct evgpu_span whole = span_at(copy, stretch->span);
    struct evgpu_span span = {whole.dst_offset + stretch->offset,
                              whole.src_offset + stretch->offset,
                              min_u64(whole.size - stretch->offset, stretch->size)};

    stretch->size -= span.size;
    stretch->offset += span.size;
    if (stretch->offset == whole.size) {
        stretch->span++;
        stretch->offset = 0;
    }
    return span;
}

/* How many whole rows the stretch starts with, if the device copies those in one call. */
static size_t rows_in(const struct be_device *dev, const struct be_command *copy,
                      const struct stretch *stretch)
{
    if (copy->kind != BE_SPANS || stretch->offset || !be_takes_rows(dev, copy->spans))
        return 0;
    return stretch->size / copy->spans->first_row.size;
}

static bool is_sliced(const struct be_device *dev, const struct be_command *command)
{
    return weight_of_one(dev, command) > MAX_COMMANDS;
}

static struct stretch cut_graph(const struct be_device *dev, const struct be_graph *graph,
                                struct stretch *rest)
{
    const struct be_command *commands = &graph->commands[rest->span];
    struct stretch piece = {rest->span, rest->offset, 1};
    uint64_t weight = weight_of_one(dev, commands);

    if (is_sliced(dev, commands) && commands->spans->count - rest->offset > dev->max_spans) {
        rest->offset += dev->max_spans;
        return piece;
    }
    while (piece.size < rest->size &&
           (weight += weight_of_one(dev, &commands[piece.size])) <= MAX_COMMANDS)
        piece.size++;
    *rest = (struct stretch){rest->span + piece.size, 0, rest->size - piece.size};
    return piece;
}

struct stretch evg_cut(const struct be_device *dev, const struct be_command *command,
                       struct stretch *rest, size_t max_size)
{
    if (command->kind == BE_GRAPH)
        return cut_graph(dev, command->graph, rest);

    struct stretch piece = {rest->span, rest->offset, min_u64(rest->size, max_size)};
    size_t rows = rows_in(dev, command, &piece);

    if (rows) {
        piece.size = rows * command->spans->first_row.size;
        rest->span += rows;
    } else {
        struct stretch room = piece;

        /* Only a piece's first span may be split, so that later pieces start on a whole row
         * again. */
        evg_take_span(command, &room);
        for (uint32_t count = 1;
             count < dev->max_spans && room.size && span_at(command, room.span).size <= room.size;
             count++)
            evg_take_span(command, &room);
        piece.size -= room.size;
        rest->span = room.span;
        rest->offset = room.offset;
    }
    rest->size -= piece.size;
    return piece;
}

static size_t *offset_of(struct evgpu_span *span, int side)
{
    return side ? &span->src_offset : &span->dst_offset;
}

/* packed: the side whose spans lie end to end, or -1. */
static void list_spans(const struct be_device *dev, const struct be_command *copy,
                       struct stretch piece, int packed, struct piece_commands *out)
{
    struct be_spans *spans = &out->spans;
    size_t rows = rows_in(dev, copy, &piece);

    if (rows && rows * copy->spans->first_row.size == piece.size) {
        *spans = *copy->spans;
        spans->count = rows;
        spans->first_row = be_span_at(copy->spans, piece.span);
        if (packed >= 0) {
            *offset_of(&spans->first_row, packed) = 0;
            *(packed ? &spans->src_pitch : &spans->dst_pitch) = spans->first_row.size;
        }
        return;
    }
    *spans = (struct be_spans){.list = out->list};
    for (size_t done = 0; piece.size; done += out->list[spans->count++].size) {
        out->list[spans->count] = evg_take_span(copy, &piece);
        if (packed >= 0)
            *offset_of(&out->list[spans->count], packed) = done;
    }
}

/* The spans that a piece of a graph takes from one of its lists. */
static struct stretch slice_from(const struct be_device *dev, const struct be_command *list,
                                 size_t first)
{
    struct stretch slice = {.span = first};

    for (size_t i = first; i < min_u64(list->spans->count, first + dev->max_spans); i++)
        slice.size += be_span_at(list->spans, i).size;
    return slice;
}

void evg_piece_commands(const struct be_device *dev, const struct be_command *command,
                        struct stretch piece, const struct be_arg *chunk, int side,
                        struct piece_commands *out)
{
    if (command->kind == BE_GRAPH) {
        command = &command->graph->commands[piece.span];
        if (!is_sliced(dev, command)) {
            out->commands = command;
            out->count = piece.size;
            return;
        }
        piece = slice_from(dev, command, piece.offset);
    }
    list_spans(dev, command, piece, chunk ? side : -1, out);

    bool flat = out->spans.count == 1;
    struct evgpu_span first = be_span_at(&out->spans, 0);

    for (int i = 0; i < 2; i++) {
        struct be_arg *where = &out->where[i];

        *where = chunk && i == side ? *chunk : command->where[i];
        where->offset += flat ? *offset_of(&first, i) : 0;
        where->size = piece.size;
        out->args[i] = be_address(where);
    }
    out->copy = (struct be_command){.kind = flat ? BE_COPY : BE_SPANS,
                                    .count = 2,
                                    .args = out->args,
                                    .where = out->where,
                                    .spans = &out->spans};
    out->commands = &out->copy;
    out->count = 1;
}
