/* Device names, against a regular expression. */
#include "fuzz.h"

#include "backend/registry.h"

#include <regex.h>

#define BLANKS "([ \t\n\v\f\r]|\xef\xbb\xbf|\xc2\xa0)*"

static int check(const uint8_t *input, size_t size)
{
    static regex_t grammar;
    const char *name = as_text(input, size);
    regmatch_t part[7];
    struct device_name parsed;

    if (!grammar.re_nsub)
        CHECK(regcomp(&grammar,
                      "^" BLANKS "([a-zA-Z]*)" BLANKS "(:" BLANKS "(0*[0-9]{1,4}))?" BLANKS "$",
                      REG_EXTENDED) == 0);
    bool valid = regexec(&grammar, name, 7, part, 0) == 0;

    CHECK(evg_parse_device_name(name, &parsed) == valid);
    if (valid) {
        CHECK(parsed.length == (size_t)(part[2].rm_eo - part[2].rm_so));
        CHECK(!parsed.length || parsed.kind == name + part[2].rm_so);
        CHECK(parsed.index == (part[6].rm_so < 0 ? -1 : strtol(name + part[6].rm_so, NULL, 10)));
    }
    return valid;
}

static struct sample sample(size_t index)
{
    const struct sample samples[] = {TEXT_SAMPLE("cpu"),
                                     TEXT_SAMPLE("cuda:0"),
                                     TEXT_SAMPLE("opencl:9999"),
                                     TEXT_SAMPLE("\xef\xbb\xbf CUDA :\xc2\xa0 1\r\n"),
                                     {0}};

    return samples[index];
}

const struct target device_name_target = {"device-name", check, sample, 1};
