/* A prompt is "<|im_start|>ROLE\nCONTENT<|im_end|>\n" for each message, and then the start of the
 * assistant's. The control tokens go in as ids, so no text can stand for one. */
#include "chatml.h"

#include <stdlib.h>
#include <string.h>

/* The template as models have it, with or without a default system message. */
#define TAG(words) "\\{%-?\\s*" words "\\s*-?%\\}"
#define PRINT(value) "\\{\\{-?\\s*" value "\\s*-?\\}\\}"
#define PLUS "\\s*\\+\\s*"
#define START "<\\|im_start\\|>"
#define END "<\\|im_end\\|>"
/* clang-format off */
static const char pattern[] =
    "(?:" TAG("if not add_generation_prompt is defined")
        TAG("set add_generation_prompt = false") TAG("endif") ")?"
    TAG("for message in messages")
        "(?:" TAG("if loop\\.first and messages\\[0\\]\\['role'\\] != 'system'")
            PRINT("'" START "(system\n[^'\\\\<]*)" END "\n'") TAG("endif") ")?"
        PRINT("'" START "'" PLUS "message\\['role'\\]" PLUS "'\n'" PLUS "message\\['content'\\]"
              PLUS "'" END "(?:'" PLUS "')?\n'")
    TAG("endfor")
    TAG("if add_generation_prompt") PRINT("'" START "assistant\n'") TAG("endif") "\n?";
/* clang-format on */

/* To Jinja, \n in a string is a newline, and so is CR LF. */
static size_t plain_newlines(char *out, const char *jinja, size_t size)
{
    size_t used = 0;

    for (size_t i = 0; i < size; i++) {
        bool newline =
            size - i >= 2 && (!memcmp(jinja + i, "\\n", 2) || !memcmp(jinja + i, "\r\n", 2));

        out[used++] = newline ? '\n' : jinja[i];
        i += newline;
    }
    return used;
}

static bool recognise(struct chatml *chatml, const char *jinja, size_t size)
{
    PCRE2_SIZE offset;
    int error;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(2, NULL);
    char *text = malloc(size + 1);
    int groups = code && match && text
                     ? pcre2_match(code, (PCRE2_SPTR)text, plain_newlines(text, jinja, size), 0, 0,
                                   match, NULL)
                     : -1;

    if (groups == 2) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(match);

        chatml->system = json_stringn(text + bounds[2], bounds[3] - bounds[2]);
    }
    free(text);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return groups == 1 || chatml->system;
}

bool chatml_read(struct chatml *chatml, const struct tokenizer *tokenizer, const char *file,
                 const char *jinja, size_t size, struct why *why)
{
    *chatml = (struct chatml){tokenizer_control(tokenizer, "<|im_start|>"),
                              tokenizer_control(tokenizer, "<|im_end|>"), NULL};
    if (!recognise(chatml, jinja, size))
        return FAIL(why,
                    "%s: the chat template is not plain ChatML, with at most a default system "
                    "message",
                    file);
    if (chatml->start == NO_ID || chatml->end == NO_ID)
        return FAIL(why, "tokenizer.json: <|im_start|> and <|im_end|> must be added tokens");
    return true;
}

static enum tokenized add_text(struct tokens *list, const struct tokenizer *tokenizer,
                               uint32_t control, const char *text, size_t size)
{
    enum tokenized result = add_token(list, control);

    return result ? result : tokenize(tokenizer, text, size, list);
}

static enum tokenized add_message(const struct chatml *chatml, const struct tokenizer *tokenizer,
                                  const json_t *message, struct tokens *list)
{
    enum tokenized result = add_text(list, tokenizer, chatml->start, json_string_value(message),
                                     json_string_length(message));

    return result ? result : add_text(list, tokenizer, chatml->end, "\n", 1);
}

enum tokenized chatml_prompt(const struct chatml *chatml, const struct tokenizer *tokenizer,
                             const json_t *messages, struct tokens *list)
{
    static const char system[] = "system\n", assistant[] = "assistant\n";
    enum tokenized result = TOKENIZED;

    if (chatml->system &&
        strncmp(json_string_value(json_array_get(messages, 0)), system, strlen(system)) != 0)
        result = add_message(chatml, tokenizer, chatml->system, list);
    for (size_t i = 0; i < json_array_size(messages) && !result; i++)
        result = add_message(chatml, tokenizer, json_array_get(messages, i), list);
    return result ? result : add_text(list, tokenizer, chatml->start, assistant, strlen(assistant));
}
