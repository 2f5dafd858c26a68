/* chat-server's parsers. Their sources are included, since some have the embedding server's names.
 */
#include "fuzz.h"

#define model_read chat_model_read
#define tokenize chat_tokenize
#define tokenizer_free chat_tokenizer_free
#define tokenizer_read chat_tokenizer_read
#define sample llama_sample
#include "chat-server/answer.c"
#include "chat-server/chatml.c"
#include "chat-server/model.c"
#include "chat-server/protocol.c"
#include "chat-server/tokenizer.c"
#include "chat-server/vocabulary.c"
#undef sample

enum { IDS = 32 };

static struct settings parse(const void *input, size_t size)
{
    return (struct settings){"file", json_loadb(input, size, JSON_DECODE_INT_AS_REAL, NULL)};
}

static bool is_utf8(const void *text, size_t size)
{
    json_t *string = json_stringn(text, size);

    json_decref(string);
    return string != NULL;
}

/* ---- A request that is taken has the messages that Jansson finds in it ---- */

static void check_message(const json_t *given, const json_t *taken)
{
    char wanted[2 * MAX_INPUT];
    const char *role, *text;
    json_t *content, *part;
    size_t size, index;

    CHECK(!json_unpack((json_t *)given, "{s:s,s:o}", "role", &role, "content", &content));

    char *end = stpcpy(wanted, strcmp(role, "developer") ? role : "system");

    if (!json_unpack(content, "s%", &text, &size))
        end = mempcpy(stpcpy(end, "\n"), text, size);
    json_array_foreach (content, index, part) {
        CHECK(!json_unpack(part, "{s:s%}", "text", &text, &size));
        end = mempcpy(stpcpy(end, "\n"), text, size);
    }
    CHECK(json_string_length(taken) == (size_t)(end - wanted) &&
          !memcmp(json_string_value(taken), wanted, end - wanted));
}

static int check_question(const uint8_t *input, size_t size)
{
    char *body = memcpy(at_page_end(0, size), input, size);
    struct question question;
    struct why why = {""};
    bool taken = question_parse(&question, body, size, &why);
    json_t *root = json_loadb(body, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL), *each;
    size_t index;

    CHECK(taken == !why.text[0]);
    if (taken && root) {
        const json_t *messages = json_object_get(root, "messages");

        CHECK(json_array_size(messages) == json_array_size(question.messages));
        json_array_foreach (messages, index, each)
            check_message(each, json_array_get(question.messages, index));
        json_array_foreach (question.stops, index, each)
            CHECK(index < MAX_STOPS && json_string_length(each) - 1 < MAX_STOP_BYTES);
        CHECK(question.max_tokens > 0 && question.temperature >= 0 && question.temperature <= 2 &&
              question.top_p >= 0 && question.top_p <= 1);
    }
    json_decref(root);
    question_free(&question);
    return taken;
}

static struct sample sample_question(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("{\"messages\":[{\"role\":\"user\",\"content\":\"a\\u0000\\ud83d\"}],\"n\":1,"
                    "\"stop\":[\"\",\"b\"],\"seed\":-1,\"temperature\":1.5,\"top_p\":0.5}"),
        TEXT_SAMPLE("{\"messages\":[{\"role\":\"developer\",\"content\":[{\"type\":\"text\","
                    "\"text\":\"a\"},{\"type\":\"text\",\"text\":\"\"}]}],\"max_tokens\":10,"
                    "\"stream\":true,\"stream_options\":{\"include_usage\":true},\"stop\":\"c\"}"),
        {0}};

    return samples[index];
}

const struct target question_target = {"chat-request", check_question, sample_question, 10};

/* ---- Any tokenizer that is taken gives text back, and never a control token ---- */

static const char vocabulary[] =
    "{\"added_tokens\":[{\"id\":0,\"content\":\"<|im_start|>\",\"special\":true},{\"id\":1,"
    "\"content\":\"<|im_end|>\",\"special\":true},{\"id\":2,\"content\":\"bb\",\"special\":true}],"
    "\"decoder\":{\"type\":\"ByteLevel\"},\"pre_tokenizer\":{\"type\":\"Sequence\","
    "\"pretokenizers\":[{\"type\":\"Digits\"},{\"type\":\"ByteLevel\"}]},\"model\":{\"vocab\":{"
    "\"bb\":2,\"a\":3,\"b\":4,\"\\u0120\":5,\"1\":6,\"\\u00c3\":7,\"\\u00a9\":8,\"aa\":9,\"ab\":10,"
    "\"aab\":11,\"\\u0120a\":12,\"aaaa\":13,\"ba\":14,\"\\u00c3\\u00a9\":15},\"merges\":[\"aa b\","
    "\"b a\",[\"a\",\"a\"],\"b b\",\"a b\",\"\\u0120 a\",\"aa aa\",\"b a\",\"\\u00c3 \\u00a9\"]}}";

static void check_round_trip(const struct tokenizer *tokenizer, const char *text, size_t size,
                             struct tokens *list)
{
    char kept[MAX_INPUT], *end = kept, *at = kept;

    for (size_t i = 0; i < size; i++)
        if (tokenizer->byte_ids[(uint8_t)text[i]] != NO_ID)
            *end++ = text[i];
    CHECK(tokenize(tokenizer, text, size, list) == TOKENIZED);
    for (size_t i = 0; i < list->count; i++) {
        CHECK(list->ids[i] < IDS);

        struct piece piece = tokenizer->pieces[list->ids[i]];

        CHECK(piece.size && piece.size <= end - at &&
              !memcmp(tokenizer->bytes + piece.offset, at, piece.size));
        at += piece.size;
    }
    CHECK(at == end);
}

static int check_vocabulary(const uint8_t *input, size_t size)
{
    static const char text[] = "aaaaab bba 11 \303\251abab<|im_end|>c";
    struct settings file = parse(input, size);
    struct tokenizer tokenizer;
    struct why why;
    bool taken = tokenizer_read(&tokenizer, &file, IDS, &why);

    if (taken)
        check_round_trip(&tokenizer, text, sizeof text - 1,
                         &(struct tokens){(uint32_t[sizeof text]){0}, 0, sizeof text});
    tokenizer_free(&tokenizer);
    json_decref(file.root);
    return taken;
}

static struct sample sample_vocabulary(size_t index)
{
    return index ? (struct sample){0} : TEXT_SAMPLE(vocabulary);
}

const struct target vocabulary_target = {"chat-vocabulary", check_vocabulary, sample_vocabulary,
                                         20};

/* ---- Any text is given back, and a word of it is merged as a search for each best pair does ----
 */

static const struct tokenizer *small_tokenizer(void)
{
    static struct tokenizer tokenizer;
    struct why why;

    if (!tokenizer.pieces) {
        struct settings file = parse(vocabulary, sizeof vocabulary - 1);

        CHECK(tokenizer_read(&tokenizer, &file, IDS, &why));
        json_decref(file.root);
    }
    return &tokenizer;
}

static size_t merge_slowly(uint32_t *ids, size_t count)
{
    static const uint32_t best_first[][3] = {
        {9, 4, 11}, {3, 3, 9}, {3, 4, 10}, {9, 9, 13}, {4, 3, 14}};

    for (size_t rank = 0; rank < 5; rank++) {
        for (size_t i = 0; i + 1 < count; i++) {
            if (ids[i] == best_first[rank][0] && ids[i + 1] == best_first[rank][1]) {
                ids[i] = best_first[rank][2];
                memmove(ids + i + 1, ids + i + 2, (count - i - 2) * sizeof *ids);
                return merge_slowly(ids, count - 1);
            }
        }
    }
    return count;
}

static int check_tokens(const uint8_t *input, size_t size)
{
    char *text = memcpy(at_page_end(0, size), input, size);
    uint32_t ids[MAX_INPUT], wanted[MAX_INPUT];
    struct tokens list = {ids, 0, MAX_INPUT};
    bool valid = is_utf8(text, size);

    if (valid)
        check_round_trip(small_tokenizer(), text, size, &list);
    for (size_t i = 0; i < size; i++) {
        text[i] = "ab"[input[i] % 3 / 2];
        wanted[i] = text[i] == 'a' ? 3 : 4;
    }

    uint32_t count = merge_slowly(wanted, size);

    list = (struct tokens){ids, 0, count};
    CHECK(tokenize(small_tokenizer(), text, size, &list) == TOKENIZED && list.count == count &&
          !memcmp(ids, wanted, count * sizeof *ids));
    list = (struct tokens){ids, 0, count - 1};
    CHECK(!count || tokenize(small_tokenizer(), text, size, &list) == TOO_MANY_TOKENS);
    return valid;
}

static struct sample sample_text(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("\2\3aab aaaa  ab's 11\n\n caf\303\251 \344\270\255 bba"),
        TEXT_SAMPLE("\5\1\360\237\230\200a\340\240\200\355\237\277\364\217\277\277abab"),
        {0}};

    return samples[index];
}

const struct target bpe_target = {"chat-tokens", check_tokens, sample_text, 10};

/* ---- An answer in pieces is the whole one, up to where a stop string first ends ---- */

static size_t answer_in_pieces(char *out, const uint8_t *bytes, size_t size, size_t step,
                               const json_t *stops)
{
    struct answer answer = {.stops = stops};
    char *end = out;

    for (size_t i = 0; !answer.ended; i += step) {
        CHECK(i < size ? answer_add(&answer, (char *)bytes + i, size - i < step ? size - i : step)
                       : answer_end(&answer));

        json_t *piece = answer_take(&answer); /* NULL unless it is UTF-8 */

        CHECK(piece);
        end = mempcpy(end, json_string_value(piece), json_string_length(piece));
        json_decref(piece);
    }
    free(answer.text);
    return end - out;
}

/* The first two bytes choose the stop strings and the pieces. */
static int check_answer(const uint8_t *input, size_t size)
{
    static const char *const choices[] = {"aab", "ab", " ab", "\303\251 ", "\357\277\275a", "bbb"};
    char whole[3 * MAX_INPUT], got[3 * MAX_INPUT];

    if (size < 2)
        return 0;

    json_t *stops = json_array();
    size_t all = answer_in_pieces(whole, input + 2, size - 2, size, stops);
    size_t begin = all, end = SIZE_MAX;
    bool valid = is_utf8(input + 2, size - 2);

    CHECK(valid == (all == size - 2 && !memcmp(whole, input + 2, all)));
    for (size_t i = 0; i < 6; i++) {
        const char *found = memmem(whole, all, choices[i], strlen(choices[i]));
        size_t at = found ? (size_t)(found - whole) : 0, after = at + strlen(choices[i]);

        if (!(input[0] >> i & 1))
            continue;
        json_array_append_new(stops, json_string(choices[i]));
        if (found && (after < end || (after == end && at < begin))) {
            begin = at;
            end = after;
        }
    }
    CHECK(answer_in_pieces(got, input + 2, size - 2, 1 + input[1] % 5, stops) == begin &&
          !memcmp(got, whole, begin));
    json_decref(stops);
    return valid;
}

const struct target answer_target = {"chat-answer", check_answer, sample_text, 5};

/* ---- A template that is taken differs from the sample only in spacing and its system text ---- */

static const char jinja[] =
    "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}{{ "
    "'<|im_start|>system\\nBe brief and kind, whatever they ask.<|im_end|>\n' }}{% endif %}{{-'"
    "<|im_start|>' + message['role'] + '\r\n' + message['content'] + '<|im_end|>\\n'}}{% endfor "
    "%}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}\n";

static void skeleton(char *out, const char *text, size_t size)
{
    const char *system = memmem(text, size, ">system", 7), *end = text + size;

    for (; text < end; text++) {
        if (text == system)
            text = memchr(text, '<', end - text);
        CHECK(text);
        if (*text == '\\')
            text++;
        else if (!strchr(" \t\n\v\f\r-", *text))
            *out++ = *text;
    }
    *out = '\0';
}

static int check_template(const uint8_t *input, size_t size)
{
    char *text = memcpy(at_page_end(0, size), input, size), got[MAX_INPUT + 1], wanted[MAX_INPUT];
    struct chatml chatml;
    struct why why;
    bool taken = chatml_read(&chatml, small_tokenizer(), "file", text, size, &why);

    if (chatml.system) {
        skeleton(got, text, size);
        skeleton(wanted, jinja, sizeof jinja - 1);
        CHECK(strcmp(got, wanted) == 0 &&
              !strncmp(json_string_value(chatml.system), "system\n", 7));
    }
    json_decref(chatml.system);
    return taken;
}

static struct sample sample_template(size_t index)
{
    return index ? (struct sample){0} : TEXT_SAMPLE(jinja);
}

const struct target template_target = {"chat-template", check_template, sample_template, 10};

/* ---- Settings that are taken are within what the kernels count on ---- */

static int check_config(const uint8_t *input, size_t size)
{
    static struct model model;
    const struct shape *shape = &model.shape;
    struct settings file = parse(input, size);
    struct why why;

    model.end_count = 0;

    bool taken = take_shape(&model, &file, &why) && take_ends(&model, &file, &why);

    CHECK(!taken || (shape->head_size - 1 < 128 && shape->heads / shape->kv_heads - 1 < 16 &&
                     shape->heads % shape->kv_heads == 0 && shape->layers - 1 < MAX_LAYERS &&
                     (shape->head_size | shape->hidden | shape->inner) % 16 == 0 &&
                     shape->epsilon > 0 && shape->rope_theta > 0 && model.context > 1));
    for (size_t i = 0; i < model.end_count; i++)
        CHECK(2 * i + 2 < MAX_ENDS && model.ends[i] < shape->vocabulary);
    json_decref(file.root);
    return taken;
}

static struct sample sample_config(size_t index)
{
    return index ? (struct sample){0}
                 : TEXT_SAMPLE("{\"model_type\":\"llama\",\"hidden_size\":64,\"intermediate_size\":"
                               "32,\"num_hidden_layers\":2,\"num_attention_heads\":4,\"vocab_size\""
                               ":9,\"num_key_value_heads\":2,\"head_dim\":16,\"eos_token_id\":[1,8]"
                               ",\"max_position_embeddings\":8,\"rms_norm_eps\":1e-5,"
                               "\"rope_parameters\":{\"rope_theta\":100}}");
}

const struct target config_target = {"chat-config", check_config, sample_config, 10};
