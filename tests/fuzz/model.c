/* embedding-server's model: whatever it accepts keeps every kernel within its buffers, and the
 * tokenizer, which works in one pass, agrees with utf8proc's normal form of the whole text. */
#include "fuzz.h"

#include "embedding-server/model.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utf8proc.h>

enum { ROWS = 8 }; /* of each table of embeddings; every other size is 1 */

static const struct {
    const char *name, *text;
} files[] = {
    {"config.json", "0{\"hidden_size\":1,\"num_attention_heads\":1,\"intermediate_size\":1,"
                    "\"num_hidden_layers\":1,\"vocab_size\":8,\"max_position_embeddings\":8,"
                    "\"type_vocab_size\":8,\"layer_norm_eps\":1e-12,\"hidden_act\":\"gelu\"}"},
    {"modules.json", "1[{\"type\":\"sentence_transformers.Transformer\",\"path\":\"\"},"
                     "{\"type\":\"sentence_transformers.Pooling\",\"path\":\"p\"}]"},
    {"sentence_bert_config.json", "2{\"max_seq_length\":6}"},
    {"tokenizer_config.json", "3{\"model_max_length\":7,\"cls_token\":{\"content\":\"[CLS]\"}}"},
    {"vocab.txt", "4[UNK]\n[CLS]\r\n[SEP]\na\n##a\n##\303\237\n,\n\341\204\222\n"},
    {"special_tokens_map.json",
     "5{\"mask_token\":{\"content\":\"[SEP]\"},\"extra_special_tokens\":[\"[UNK]\"]}"},
    {"tokenizer.json", "6{\"post_processor\":{\"type\":\"BertProcessing\",\"cls\":[\"[CLS]\",1],"
                       "\"sep\":[\"[SEP]\",2]},"
                       "\"added_tokens\":[{\"id\":7,\"content\":\"<x>\"}],\"normalizer\":{},"
                       "\"pre_tokenizer\":{},\"model\":{\"type\":\"WordPiece\",\"vocab\":"
                       "{\"[UNK]\":0,\"[CLS]\":1,\"[SEP]\":2,\"a\":3,\"##a\":4}}}"}};
enum { FILES = sizeof files / sizeof *files, TOKENIZER_JSON = FILES - 1 };

static char folder[] = "/tmp/evgpu-fuzz-XXXXXX";

/* With no bytes, removes it. */
static void put(const char *name, const void *bytes, size_t size)
{
    char path[128];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(path);
    FILE *file = bytes ? fopen(path, "w") : NULL;
    CHECK(!bytes || (file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0));
}

static void remove_folder(void)
{
    for (size_t i = 0; i < FILES; i++)
        put(files[i].name, NULL, 0);
    put(SAFETENSORS, NULL, 0);
    put("p/config.json", NULL, 0);
    rmdir(strcat(strcpy((char[64]){0}, folder), "/p"));
    rmdir(folder);
}

static void restore(size_t i)
{
    put(files[i].name, i == TOKENIZER_JSON ? NULL : files[i].text + 1, strlen(files[i].text + 1));
}

static void put_weights(void)
{
    static const char *const parts[] = {"word_embeddings",
                                        "position_embeddings",
                                        "token_type_embeddings",
                                        "LayerNorm",
                                        "attention.output.LayerNorm",
                                        "output.LayerNorm",
                                        "attention.self.query",
                                        "attention.self.key",
                                        "attention.self.value",
                                        "attention.output.dense",
                                        "intermediate.dense",
                                        "output.dense"};
    struct {
        uint64_t size;
        char text[4096 + 4 * ROWS];
    } file = {4096, ""};
    char *end = file.text;

    for (size_t i = 0; i < 2 * sizeof parts / sizeof *parts; i++)
        end += sprintf(end,
                       "%c\"%s.%s.%s\":{\"dtype\":\"F32\",\"shape\":[%s],\"data_offsets\":[0,%d]}",
                       i ? ',' : '{', i < 8 ? "embeddings" : "encoder.layer.0", parts[i / 2],
                       i % 2 ? "bias" : "weight",
                       i < 6             ? "8,1"
                       : i < 12 || i % 2 ? "1"
                                         : "1,1",
                       i < 6 ? 4 * ROWS : 4);
    *end++ = '}';
    memset(end, ' ', file.text + file.size - end);
    put(SAFETENSORS, &file, sizeof file);
}

static void make_folder(void)
{
    static const char pooling[] = "{\"pooling_mode\":\"max\"}";

    if (!strstr(folder, "XXXXXX"))
        return;
    CHECK(mkdtemp(folder) && mkdir(strcat(strcpy((char[64]){0}, folder), "/p"), 0700) == 0);
    atexit(remove_folder);
    put("p/config.json", pooling, sizeof pooling - 1);
    put_weights();
    for (size_t i = 0; i < FILES; i++)
        restore(i);
}

/* The first byte says which file the rest is. */
static int check_folder(const uint8_t *input, size_t size)
{
    static const char text[] = "aa <x>[SEP] b a a a a a a";
    struct plan plan;
    struct why why = {""};

    if (size == 0)
        return 0;
    size_t index = (uint8_t)(*input - '0') % FILES;

    make_folder();
    put(files[index].name, input + 1, size - 1);
    struct model *model = model_read(folder, LAYOUT_PANELS, &plan, &why);
    restore(index);
    if (!model) {
        CHECK(strstr(why.text, ": "));
        return 0;
    }
    for (const struct placement *each = plan.placements; each < plan.placements + plan.count;
         each++)
        CHECK(each->extent.size >= each->tensor.size &&
              each->extent.offset + each->extent.size <= plan.size);
    plan_close(&plan);
    CHECK(model->shape.hidden == 1 && model->inner == 1 && model->vocab_size == ROWS);
    CHECK(model->max_length >= 2 && model->max_length <= ROWS && model->pooling < POOLINGS);

    uint32_t *ids = at_page_end(1, model->max_length * sizeof *ids);
    for (size_t i = tokenize(&model->tokenizer, text, sizeof text, ids, model->max_length); i--;)
        CHECK(ids[i] < ROWS);
    model_unref(model);
    return 1;
}

static struct sample sample_folder(size_t index)
{
    return index < FILES ? (struct sample){files[index].text, strlen(files[index].text)}
                         : (struct sample){0};
}

const struct target folder_target = {"model-folder", check_folder, sample_folder, 100};

static int check_safetensors(const uint8_t *input, size_t size)
{
    int fd = memfd_create("weights", 0);
    struct safetensors file;
    struct tensor tensor;
    struct why why;

    CHECK(write(fd, input, size) == (ssize_t)size);
    bool found = safetensors_read(&file, fd, size, &why) &&
                 safetensors_find(&file, "t", 2, 1, &tensor, &why);

    if (found) {
        uint64_t header;

        memcpy(&header, input, sizeof header);
        CHECK(tensor.offset >= 8 + header && tensor.offset + tensor.size <= size);
        CHECK(tensor.size == (tensor.format == FORMAT_F32 ? 8 : 4) && tensor.format < FORMATS);
    } else {
        CHECK(strstr(why.text, SAFETENSORS ": ") == why.text);
    }
    json_decref(file.header);
    close(fd);
    return found;
}

static struct sample sample_safetensors(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("\70\0\0\0\0\0\0\0{\"t\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":["
                    "0,8]}}12345678"),
        TEXT_SAMPLE("\113\0\0\0\0\0\0\0{\"__metadata__\":{},\"t\":{\"dtype\":\"BF16\",\"shape\":[2,"
                    "1],\"data_offsets\":[2,6]}}123456"),
        {0}};

    return samples[index];
}

const struct target safetensors_target = {"safetensors", check_safetensors, sample_safetensors, 10};

/* A lower limit cuts the same tokens short, a space parts two texts cleanly, and decomposing the
 * text first changes nothing, unless that completes a special token or meets a newer character. */
static int check_tokens(const uint8_t *input, size_t size)
{
    enum { LIMIT = 2 * MAX_INPUT + 2 };
    static struct tokenizer tokenizer;
    static uint32_t ids[LIMIT], again[LIMIT];
    char twice[2 * MAX_INPUT + 1];
    struct why why;

    make_folder();
    CHECK(tokenizer.pieces || tokenizer_load(&tokenizer, folder, ROWS, &why));
    const char *text = memcpy(at_page_end(0, size), input, size);
    uint32_t count = tokenize(&tokenizer, text, size, ids, LIMIT), limit = 2 + size % count / 2;
    uint32_t *cut = at_page_end(1, limit * sizeof *cut);

    CHECK(tokenize(&tokenizer, text, size, cut, limit) == limit &&
          cut[limit - 1] == tokenizer.last);
    CHECK(memcmp(cut, ids, (limit - 1) * sizeof *ids) == 0);
    memcpy(mempcpy(mempcpy(twice, text, size), " ", 1), text, size);
    CHECK(tokenize(&tokenizer, twice, 2 * size + 1, again, LIMIT) == 2 * count - 2);
    CHECK(memcmp(again + count - 1, ids + 1, (count - 1) * sizeof *ids) == 0);

    uint8_t *normal;
    utf8proc_ssize_t length = utf8proc_map(input, size, &normal, UTF8PROC_DECOMPOSE);

    if (length < 0)
        return 0;
    if (!memmem(normal, length, "[UNK]", 5) && !memchr(input, 0xf0, size)) {
        CHECK(tokenize(&tokenizer, (char *)normal, length, again, LIMIT) == count);
        CHECK(memcmp(again, ids, count * sizeof *ids) == 0);
    }
    free(normal);
    return 1;
}

static struct sample sample_tokens(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("Aa\303\205 a\341\272\236,a[SEP]\344\270\255 \355\225\234\342\200\215a"),
        TEXT_SAMPLE(
            "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
            "aaaaaaaaaaaaaaaaaaa\314\201a \360\237\230\200"),
        {0}};

    return samples[index];
}

const struct target tokens_target = {"tokenizer", check_tokens, sample_tokens, 10};
