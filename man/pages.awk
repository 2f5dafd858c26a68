# awk -v version=X -f pages.awk HEADER ...: writes the man pages of the public headers into the
# folders man3 and man7, which have to exist. POSIX awk, so that any machine that can run configure
# can run this.
#
# A header gets a page in section 7, with all but its calls. Each call gets one in section 3, with
# the comment above it or beside it, and the types and constants that it needs. A comment above
# covers the declarations down to the next blank line or comment. A C++ header has only the first
# kind of page, with its public declarations.

# ---- roff ----

function escaped(text,    parts, count, i) {
    count = split(text, parts, /\\/)
    text = parts[1]
    for (i = 2; i <= count; i++)
        text = text "\\e" parts[i]
    return text
}

function code(text,    lines, count, i, out) {
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        lines[i] = escaped(lines[i])
        gsub(/-/, "\\-", lines[i])
        gsub(/'/, "\\(aq", lines[i])
        out = out (lines[i] ~ /^\./ ? "\\&" : "") lines[i] "\n"
    }
    return ".PP\n.EX\n" out ".EE\n"
}

# Names of evgpu's are bold, and the words in the list parameters are italic.
function marked(text, parameters,    out, word, before) {
    while (match(text, /[A-Za-z_][A-Za-z0-9_]*/)) {
        before = substr(text, 1, RSTART - 1)
        word = substr(text, RSTART, RLENGTH)
        text = substr(text, RSTART + RLENGTH)
        if (word ~ /^(evgpu|EVGPU)_/)
            word = "\\fB" word "\\fP"
        else if (index(parameters, " " word " "))
            word = "\\fI" word "\\fP"
        out = out before word
    }
    return out text
}

function prose(text,    lines, count, i, line, out, opening) {
    opening = ".PP\n"
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        sub(/^ +/, "", line)
        if (line == "") {
            opening = ".PP\n"
            continue
        }
        if (lines[i] ~ /^ [0-9]\. /) {
            opening = ".IP " substr(line, 1, 2) " 3\n"
            line = substr(line, 4)
        }
        out = out opening (line ~ /^[.']/ ? "\\&" : "") marked(escaped(line), "") "\n"
        opening = ""
    }
    return out
}

function part(title, body) {
    return body == "" ? "" : ".SH " title "\n" body
}

function opening_of(name, section, names, summary, synopsis) {
    return ".\\\" Generated from " include ".\n" \
        ".TH " name " " section " \"\" \"evgpu " version "\" \"evgpu manual\"\n" \
        ".nr HY 0\n.nh\n.ds AD l\n.ad l\n" \
        ".SH NAME\n" names " \\- " summary "\n" \
        part("SYNOPSIS", code("#include " include) synopsis \
            ".PP\nBuild with \\fBpkg\\-config \\-\\-cflags \\-\\-libs " package "\\fP.\n")
}

function references(list,    pages, count, i, out) {
    count = split(list, pages, " ")
    for (i = 1; i <= count; i++)
        out = out ".BR " pages[i] (pages[i] ~ /^evgpu_/ ? " (3)" : " (7)") (i < count ? "," : "") "\n"
    return out
}

function write(path, text) {
    while (match(text, /\n\.S[HS] [^\n]*\n\.PP\n/)) # a heading starts a paragraph itself
        text = substr(text, 1, RSTART + RLENGTH - 5) substr(text, RSTART + RLENGTH)
    printf "%s", text >path
    close(path)
}

# ---- C ----

function call_in(declaration) {
    if (declaration ~ /^(typedef|#|enum)/ || declaration ~ /[{]/ ||
        !match(declaration, /evgpu_[a-z0-9_]+\(/))
        return ""
    return substr(declaration, RSTART, RLENGTH - 1)
}

# On lines of at most 72 columns.
function prototype(declaration,    parts, count, i, out, line, indent, parameters, word) {
    gsub(/\n */, " ", declaration)
    indent = index(declaration, "(")
    indent = sprintf("%" (indent > 36 ? 8 : indent) "s", "")
    count = split(declaration, parts, ", ")
    for (i = 1; i <= count; i++) {
        if (match(parts[i], /[a-z0-9_]+(\);)?$/) && parts[i] !~ /\(void\)/) {
            word = substr(parts[i], RSTART)
            sub(/\);/, "", word)
            parameters = parameters " " word " "
        }
        parts[i] = parts[i] (i < count ? "," : "")
        if (i == 1 && length(parts[1]) > 72) {
            out = substr(parts[1], 1, index(parts[1], "(")) "\n"
            line = indent substr(parts[1], length(out))
        } else if (i > 1 && length(line " " parts[i]) > 72) {
            out = out line "\n"
            line = indent parts[i]
        } else {
            line = line (i > 1 ? " " : "") parts[i]
        }
    }
    return ".PP\n.nf\n" marked(out line, parameters) "\n.fi\n"
}

# Adds each word of text to the set.
function note_words(text, set,    words, count, i) {
    count = split(text, words, /[^A-Za-z0-9_]+/)
    for (i = 1; i <= count; i++)
        set[words[i]]
}

# Records what a definition defines. Statuses are left out, as nearly every call names one.
function define(text,    lines, count, i, name) {
    definition[++definitions] = prose(comment) code(text)
    source[definitions] = text
    gsub(/\/\*([^*]|\*+[^*\/])*\*+\//, "", text)
    if (text ~ /^enum/ && text !~ /EVGPU_EINVAL/) {
        count = split(text, lines, /[^A-Z0-9_]+/)
        for (i = 1; i <= count; i++)
            if (lines[i] ~ /^EVGPU_/) {
                defined_in[lines[i]] = definitions
                sub(/[A-Z0-9]+$/, "", lines[i]) # as in "EVGPU_WAIT_*"
                defined_in[lines[i]] = definitions
            }
        introduced = introduced " " definitions
    }
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        if (lines[i] ~ /^(#define EVGPU_|typedef |struct [a-z_]+ [{])/ &&
            match(lines[i], /(evgpu|EVGPU)_[A-Za-z0-9_]+( [{]|[);(]| [^ *(]+( |$))/)) {
            name = substr(lines[i], RSTART)
            sub(/[^A-Za-z0-9_].*/, "", name)
            defined_in[name] = definitions
            if (text ~ /^#/)
                macros[definitions] = text
        }
    }
    overview = overview definition[definitions]
}

# The definitions that text leads to, and the enums that stand just before the call.
function definitions_for(text, before,    words, wanted, list, count, i, word, grew, out) {
    count = split(before, list, " ")
    for (i = 1; i <= count; i++)
        wanted[list[i]]
    note_words(text, words)
    do {
        grew = 0
        for (word in defined_in)
            if (word in words && !(defined_in[word] in wanted) && ++grew)
                wanted[defined_in[word]]
        for (i in wanted)
            note_words(source[i], words)
        for (i in macros) # those that make a struct, such as EVGPU_IN()
            if (!(i in wanted) && match(macros[i], /\(struct evgpu_[a-z_]+\)/) &&
                substr(macros[i], RSTART + 8, RLENGTH - 9) in words && ++grew)
                wanted[i]
    } while (grew)
    for (i = 1; i <= definitions; i++)
        if (i in wanted)
            out = out definition[i]
    return out
}

# Ends a run of declarations that share a comment.
function flush(    names, count, i, rest, see, name, title) {
    if (calls == "") {
        if (declared != "")
            define(substr(declared, 2))
        else
            overview = overview prose(comment)
        comment = declared = ""
        return
    }
    count = split(calls, names, " ")
    if (comment == "") {
        print FILENAME ": " names[1] "() has no comment, for its man page" >"/dev/stderr"
        failed = 1
    }
    for (rest = comment; match(rest, /evgpu_[a-z0-9_]+\(\)/); rest = substr(rest, RSTART + RLENGTH)) {
        name = substr(rest, RSTART, RLENGTH - 2)
        if (!index(calls see " ", " " name " "))
            see = see " " name
    }
    title = substr(calls, 2)
    gsub(/ /, ", ", title)
    write("man3/" names[1] ".3", opening_of(names[1], 3, title, topic, prototypes) \
        part("DESCRIPTION", prose(comment)) \
        part("TYPES", definitions_for(comment declared, introduced)) \
        part("SEE ALSO", references(see " " page (page == "evgpu" ? "" : " evgpu"))))
    for (i = 2; i <= count; i++)
        write("man3/" names[i] ".3", ".so man3/" names[1] ".3\n")
    section_calls = section_calls calls
    comment = declared = calls = prototypes = introduced = ""
}

function declare(text,    name, beside) {
    if (match(text, /; +\/\* .* \*\/$/) && call_in(substr(text, 1, RSTART))) {
        match(text, /; +\/\* /)
        beside = substr(text, RSTART + RLENGTH, length(text) - RSTART - RLENGTH - 2)
        text = substr(text, 1, RSTART)
        if (calls != "")
            flush()
        comment = comment "\n\n" toupper(substr(beside, 1, 1)) substr(beside, 2) "."
    }
    name = call_in(text)
    if (name != "" && calls == "" && declared != "") { # a callback's type, and then its call
        prototypes = prototype(substr(declared, 2))
        declared = ""
    }
    declared = declared "\n" text
    if (name != "") {
        calls = calls " " name
        prototypes = prototypes prototype(text)
    }
    if (beside != "")
        flush()
}

function end_section() {
    flush()
    if (section_calls != "")
        overview = overview ".PP\nCalls:\n" references(section_calls)
    section_calls = introduced = ""
}

# ---- Headers ----

function begin_header(    name) {
    name = FILENAME
    sub(/.*\//, "", name)
    include = "<evgpu/" name ">"
    is_cxx = name ~ /\.hpp$/
    sub(/\.h$/, "", name)
    sub(/^evgpu\./, "", name)
    gsub(/_/, "-", name)
    page = name == "evgpu" ? name : "evgpu-" name
    overview = summary = ""
}

# Its first comment gives the summary, and names the package if that is not evgpu.
function take_opening(text) {
    package = match(text, /pkg-config evgpu[-a-z]*/) ? substr(text, RSTART + 11, RLENGTH - 11) : "evgpu"
    sub(/^<[^>]*>/, "evgpu", text)
    overview = prose(text)
    match(text, /\.( |\n|$)/)
    summary = substr(text, 1, RSTART - 1)
    gsub(/\n/, " ", summary)
    topic = summary
}

function end_header() {
    end_section()
    header_page[page] = opening_of(page, 7, page, summary, "") part("DESCRIPTION", overview)
    header_pages = header_pages " " page
}

function take_comment(text,    title) {
    sub(/ *\n? ?\*\/$/, "", text)
    gsub(/\n \* ?/, "\n", text)
    text = substr(text, 4)
    if (summary == "") {
        take_opening(text)
    } else if (match(text, /^---- [^\n]* ----/)) {
        title = substr(text, 6, RLENGTH - 10)
        text = substr(text, RLENGTH + 1)
        end_section()
        topic = "evgpu: " tolower(title)
        overview = overview ".SS " title "\n" prose(text)
    } else {
        flush()
        comment = text
    }
}

# Passes over lines up to one that matches.
function skip_to(pattern) {
    while ($0 !~ pattern && getline > 0)
        continue
}

FNR == 1 {
    if (NR > 1)
        end_header()
    begin_header()
}

/^\/\*/ {
    for (text = $0; text !~ /\*\/$/ && getline > 0; )
        text = text "\n" $0
    take_comment(text)
    next
}

# C++ is told apart by its layout, which clang-format keeps.
is_cxx {
    if (/^namespace detail/) {
        skip_to("^} // namespace detail")
    } else if (/^  private:/) {
        skip_to("^};")
        sub(/\n$/, "", declared)
        declared = declared "\n};"
    } else if (/^(class|struct|template .* class) .*[^;{]$/) {
        declared = declared "\n" $0 " {"
        getline
    } else if (/^(    )?(try )?[{]$/) {
        skip_to(/^ / ? "^    }$" : "^}$")
        declared = declared ";"
    } else if (/^(#|namespace|} \/\/)/) {
        while (/^namespace|\\$/ && getline > 0)
            continue
    } else if ($0 == "" && declared !~ /[{]/ || $0 == "" && declared ~ /\n[}];$/) {
        flush()
    } else if ($0 !~ /^ +: /) {
        sub(/ : [a-z_:]+\(.*/, "")
        declared = declared "\n" $0
    }
    next
}

/^(#(ifndef|include)|#define [A-Z_]+_H$|extern "C"|}$)/ { next }
/^#ifdef __cplusplus/ { skip_to("^#(else|endif)"); next }
/^#endif/ { next }
/^$/ { flush(); next }

{
    for (text = $0; /^(struct|enum).*[{]$/ || (text ~ /^(struct|enum)[^\n]*[{]\n/ ? !/^[}]/ : /[,\\(]$/); ) {
        if (getline <= 0)
            break
        text = text "\n" $0
    }
    declare(text)
}

END {
    end_header()
    for (page in header_page) {
        others = header_pages " "
        sub(" " page " ", " ", others)
        write("man7/" page ".7", header_page[page] part("SEE ALSO", references(others)))
    }
    exit failed
}
