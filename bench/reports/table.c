/* Lays out tables, and rounds numbers. */
#include "reports/table.h"

#include "measure/errors.h"
#include "measure/trial.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void table_column(struct table *table, const char *head, bool right_aligned)
{
    table->right[table->columns++] = right_aligned;
    table_cell(table, "%s", head);
}

void table_cell(struct table *table, const char *format, ...)
{
    char **cells = realloc(table->cells, (table->count + 1) * sizeof *cells);
    va_list args;
    int length;

    if (!cells)
        fatal("out of memory");
    table->cells = cells;
    va_start(args, format);
    length = vasprintf(&cells[table->count++], format, args);
    va_end(args);
    if (length < 0)
        fatal("out of memory");
}

static int width_of(const struct table *table, unsigned column)
{
    size_t width = 0;

    for (size_t i = table->columns + column; i < table->count; i += table->columns)
        if (strlen(table->cells[i]) > width)
            width = strlen(table->cells[i]);
    if (width && strlen(table->cells[column]) > width)
        width = strlen(table->cells[column]);
    return (int)width;
}

static void print_text_row(const struct table *table, char *const *cells, const int *widths,
                           FILE *file)
{
    int owed = 0; /* spaces, held back so that no line ends in them */

    for (unsigned i = 0; i < table->columns; i++) {
        int slack = widths[i] - (int)strlen(cells[i]);

        if (!widths[i])
            continue;
        owed += table->right[i] ? slack : 0;
        if (*cells[i]) {
            fprintf(file, "%*s%s", owed, "", cells[i]);
            owed = 0;
        }
        owed += 2 + (table->right[i] ? 0 : slack);
    }
    fputc('\n', file);
}

static void print_markdown_row(const struct table *table, char *const *cells, const int *widths,
                               FILE *file)
{
    for (unsigned i = 0; i < table->columns; i++)
        if (widths[i])
            fprintf(file, "| %s ", cells[i]);
    fputs("|\n", file);
    if (cells != table->cells)
        return;
    for (unsigned i = 0; i < table->columns; i++)
        if (widths[i])
            fputs(table->right[i] ? "|--:" : "|---", file);
    fputs("|\n", file);
}

void table_print(struct table *table, enum format format, FILE *file)
{
    int widths[TABLE_COLUMNS] = {0};

    for (unsigned i = 0; i < table->columns; i++)
        widths[i] = width_of(table, i);
    for (size_t i = 0; table->count > table->columns && i < table->count; i += table->columns) {
        if (i == 0)
            fputc('\n', file);
        if (format == FORMAT_MARKDOWN)
            print_markdown_row(table, table->cells + i, widths, file);
        else
            print_text_row(table, table->cells + i, widths, file);
    }
    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(table->cells);
}

static struct text with_suffix(double value, const char *suffix)
{
    struct text text = {""};
    double digits = value == floor(value) ? 0 : 2 - floor(log10(fabs(value) * 1.0005));

    if (!isnan(value))
        snprintf(text.chars, sizeof text.chars, "%.*f%s", (int)fmin(fmax(digits, 0), 6), value,
                 suffix);
    return text;
}

struct text plain(double value)
{
    return with_suffix(value, "");
}

struct text scaled(double value)
{
    if (value >= 999.5e3)
        return with_suffix(value / 1e6, "M");
    return value >= 999.5 ? with_suffix(value / 1e3, "k") : plain(value);
}

struct text size_text(double bytes)
{
    static const char *const units[] = {" B", " KiB", " MiB", " GiB"};
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return with_suffix(bytes, units[unit]);
}
