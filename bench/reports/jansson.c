/* evgpu-bench's JSON, by Jansson. */
#include "reports/json.h"

#include <jansson.h>
#include <math.h>

/* A file's name, in a reason, need not be UTF-8. */
json_t *report_text(const char *text)
{
    json_t *value = text ? json_string(text) : json_null();
    char ascii[1024];

    if (value)
        return value;
    snprintf(ascii, sizeof ascii, "%s", text);
    for (char *c = ascii; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return json_string(ascii);
}

json_t *report_number(double number)
{
    if (!isfinite(number))
        return json_null();
    if (number == floor(number) && fabs(number) < 0x1p53)
        return json_integer((json_int_t)number);
    return json_real(number);
}

json_t *report_flag(bool flag)
{
    return json_boolean(flag);
}

json_t *report_list(void)
{
    return json_array();
}

json_t *report_empty_object(void)
{
    return json_object();
}

void report_append(json_t *list, json_t *value)
{
    json_array_append_new(list, value);
}

void report_set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

bool report_dump(json_t *value, FILE *file)
{
    bool written = !json_dumpf(value, file, JSON_INDENT(2) | JSON_REAL_PRECISION(10));

    json_decref(value);
    return written;
}
