/* Draws each peer's p50 and p99, or its goodput, against the offered load. All axes but that of
 * goodput are logarithmic. */
#include "reports/plot.h"

#include "measure/errors.h"
#include "measure/program.h"
#include "peers/peer.h"
#include "reports/report.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 860, HEIGHT = 500, LEFT = 78, RIGHT = 700, TOP = 70, BOTTOM = 440, LEGEND = 720 };
enum { LEVELS = 5 }; /* of a linear axis */

/* Okabe and Ito's palette, which colour-blind readers can tell apart. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"};

struct axis {
    double least, most; /* exponents of ten, unless it is linear */
    double from, to;    /* pixels */
    bool linear;
};

struct plot {
    FILE *file;
    const struct series_list *list;
    bool goodput;
    struct axis x, y;
};

static bool is_point(const struct series *series)
{
    return series->trial.rate > 0 && (series->trial.deadline_us || series_median(series, P50) > 0);
}

static void include(struct axis *axis, double value)
{
    if (axis->linear) {
        double step = pow(10, floor(log10(fmax(value, 1))));

        axis->least = 0;
        axis->most = fmax(axis->most, (floor(value / step) + 1) * step);
        return;
    }
    axis->least = fmin(axis->least, floor(log10(value)));
    axis->most = fmax(axis->most, fmax(ceil(log10(value)), axis->least + 1));
}

static double place(const struct axis *axis, double value)
{
    double along = (axis->linear ? value : log10(value)) - axis->least;

    return axis->from + along / (axis->most - axis->least) * (axis->to - axis->from);
}

static void write_escaped(FILE *file, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&", *text))
            fprintf(file, "&#%d;", *text);
        else
            fputc((unsigned char)*text < ' ' ? ' ' : *text, file);
    }
}

static void label(FILE *file, double x, double y, const char *attributes, const char *text)
{
    fprintf(file, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    write_escaped(file, text);
    fputs("</text>\n", file);
}

static void line(FILE *file, double x1, double y1, double x2, double y2, const char *attributes)
{
    fprintf(file, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, attributes);
}

static void draw_level(const struct plot *plot, double value, const char *text)
{
    double y = place(&plot->y, value);

    line(plot->file, LEFT, y, RIGHT, y, "stroke=\"#ddd\"");
    label(plot->file, LEFT - 8, y + 4, "text-anchor=\"end\"", text);
}

static void draw_axes(const struct plot *plot)
{
    for (int power = (int)plot->x.least; power <= (int)plot->x.most; power++) {
        double x = place(&plot->x, pow(10, power));

        line(plot->file, x, TOP, x, BOTTOM, "stroke=\"#ddd\"");
        label(plot->file, x, BOTTOM + 20, "text-anchor=\"middle\"", scaled(pow(10, power)).chars);
    }
    for (int i = 0; plot->goodput && i <= LEVELS; i++)
        draw_level(plot, plot->y.most * i / LEVELS, scaled(plot->y.most * i / LEVELS).chars);
    for (int power = (int)plot->y.least; !plot->goodput && power <= (int)plot->y.most; power++) {
        int unit = power >= 6 ? 2 : power >= 3;
        char text[32];

        snprintf(text, sizeof text, "%g %s", pow(10, power - 3 * unit),
                 (const char *[]){"µs", "ms", "s"}[unit]);
        draw_level(plot, pow(10, power), text);
    }
    label(plot->file, (LEFT + RIGHT) / 2.0, BOTTOM + 44, "text-anchor=\"middle\"",
          plot->goodput ? "offered load, requests a second" : "offered load, chains a second");
    label(plot->file, -(TOP + BOTTOM) / 2.0, 18, "text-anchor=\"middle\" transform=\"rotate(-90)\"",
          plot->goodput ? "requests a second that end in time"
                        : "latency from the scheduled start");
}

static const struct series *next_point(const struct plot *plot, const struct peer *peer,
                                       double above)
{
    const struct series *next = NULL;

    for (const struct series *series = plot->list->first; series; series = series->next)
        if (series->trial.peer == peer && is_point(series) && series->trial.rate > above &&
            (!next || series->trial.rate < next->trial.rate))
            next = series;
    return next;
}

static void draw_curve(const struct plot *plot, const struct peer *peer, enum figure figure)
{
    const struct series *point;

    fprintf(plot->file, "<polyline fill=\"none\" %s points=\"",
            figure == P50 ? "stroke-dasharray=\"4 4\"" : "stroke-width=\"2\"");
    for (point = next_point(plot, peer, 0); point;
         point = next_point(plot, peer, point->trial.rate))
        fprintf(plot->file, "%.1f,%.1f ", place(&plot->x, point->trial.rate),
                place(&plot->y, series_median(point, figure)));
    fputs("\"/>\n", plot->file);
    for (point = next_point(plot, peer, 0); point;
         point = next_point(plot, peer, point->trial.rate))
        fprintf(plot->file, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"/>\n",
                place(&plot->x, point->trial.rate), place(&plot->y, series_median(point, figure)),
                figure == P50 ? 1 : 2);
}

static void draw_peers(const struct plot *plot)
{
    double y = TOP + 10;
    size_t drawn = 0;

    for (const struct peer *peer = program.peers; peer < program.peers + program.peer_count;
         peer++) {
        const char *colour = colours[drawn % COUNT_OF(colours)];

        if (!next_point(plot, peer, 0))
            continue;
        fprintf(plot->file, "<g id=\"%s\" stroke=\"%s\" fill=\"%s\">\n", peer->name, colour,
                colour);
        if (!plot->goodput)
            draw_curve(plot, peer, P50);
        draw_curve(plot, peer, plot->goodput ? GOODPUT : P99);
        line(plot->file, LEGEND, y, LEGEND + 22, y, "stroke-width=\"3\"");
        label(plot->file, LEGEND + 28, y + 4, "stroke=\"none\"", peer->name);
        fputs("</g>\n", plot->file);
        y += 22;
        drawn++;
    }
    if (plot->goodput)
        return;
    line(plot->file, LEGEND, y + 12, LEGEND + 22, y + 12, "stroke=\"#222\" stroke-width=\"2\"");
    label(plot->file, LEGEND + 28, y + 16, "", "p99");
    line(plot->file, LEGEND, y + 34, LEGEND + 22, y + 34,
         "stroke=\"#222\" stroke-dasharray=\"4 4\"");
    label(plot->file, LEGEND + 28, y + 38, "", "p50");
}

static void draw_titles(const struct plot *plot, const struct device_info *device)
{
    const struct trial *trial = &plot->list->first->trial;
    char text[512];

    snprintf(text, sizeof text, "%s against load: %s%s%s on %s%s",
             plot->goodput ? "Goodput" : "Latency", trial_name(trial),
             trial->size               ? " of "
             : trial->workload >= LONG ? " requests"
                                       : " launches",
             trial->size ? size_text((double)trial->size).chars : "", device_label(device),
             device->stand_in ? " (a test driver, not a GPU)" : "");
    label(plot->file, LEFT, 28, "font-size=\"17\" font-weight=\"bold\"", text);
    label(plot->file, LEFT, 50, "fill=\"#555\"",
          device_kind(device->name) == ON_CPU ? machine_description() : device->description);
}

void plot_check_path(const char *path)
{
    bool existed = !access(path, F_OK);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

    if (fd < 0)
        fatal("cannot write %s: %s", path, strerror(errno));
    close(fd);
    if (!existed)
        unlink(path);
}

void plot_write(const char *path, const struct series_list *list, const struct device_info *device,
                double p99_limit)
{
    bool goodput = list->last && list->last->trial.deadline_us;
    struct plot plot = {.list = list,
                        .goodput = goodput,
                        .x = {INFINITY, -INFINITY, LEFT, RIGHT, false},
                        .y = {INFINITY, -INFINITY, BOTTOM, TOP, goodput}};

    for (const struct series *series = list->first; series; series = series->next) {
        if (!is_point(series))
            continue;
        include(&plot.x, series->trial.rate);
        include(&plot.y, series_median(series, goodput ? GOODPUT : P50));
        include(&plot.y, series_median(series, goodput ? GOODPUT : P99));
    }
    if (!list->first || isinf(plot.x.least))
        fatal("nothing to plot: no trial was long enough to time a chain");
    plot.file = fopen(path, "we");
    if (!plot.file)
        fatal("cannot write %s: %s", path, strerror(errno));

    fprintf(plot.file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    draw_titles(&plot, device);
    draw_axes(&plot);
    if (p99_limit > 0 && log10(p99_limit) >= plot.y.least && log10(p99_limit) <= plot.y.most) {
        double y = place(&plot.y, p99_limit);

        line(plot.file, LEFT, y, RIGHT, y, "stroke=\"#222\" stroke-dasharray=\"1 3\"");
        label(plot.file, LEFT + 6, y - 6, "font-size=\"11\"", "the p99 to hold");
    }
    draw_peers(&plot);
    fputs("</svg>\n", plot.file);
    if (ferror(plot.file) | fclose(plot.file))
        fatal("cannot write %s: %s", path, strerror(errno));
}
