#!/usr/bin/env bash
# Every call of every header has an installed page that man finds and mandoc accepts. The pages
# follow the headers word for word, and a new header needs no other edit.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
need man mandoc

make -s -C "$top_builddir/man" install mandir="$work/man" DESTDIR= >/dev/null
cd "$work/man"
# A link to another page is the usual thing in section 3. Without a date, builds are reproducible.
! mandoc -T lint -W warning man?/* | grep -vE '\.so is fragile|missing date' || fail "mandoc objects"

# shown NAME: the page on one line.
shown() {
    mandoc -T ascii -O width=500 "$(man -M "$PWD" -w "$1")" | sed 's/.\x08//g' | tr -s ' \n' ' '
}

# The compiler says which calls there are.
headers=("$top_srcdir"/include/evgpu/*.h)
cat "${headers[@]}" | gcc -x c -I"$top_srcdir/include" -fsyntax-only -aux-info "$work/declared" -
grep -oE '[ *]evgpu_[a-z0-9_]+ \(' "$work/declared" | tr -d ' *(' | grep -vx evgpu_id |
    sort -u >"$work/calls"
diff "$work/calls" <(basename -s .3 man3/* | sort) || fail "the pages are not those of the calls"
while read -r kind name; do
    [[ -f man$kind/$name.$kind ]] || fail "a page refers to $name($kind), and there is none"
done < <(sed -nE 's/^\.BR ([^ ]+) \((.)\),?$/\2 \1/p' man?/* | sort -u)

# Those of the input, each once.
words() {
    grep -oE '[A-Za-z0-9_]{2,}' | tr '[:upper:]' '[:lower:]' | sort -u
}
lost=$(comm -23 <(grep -hvE '^(#(if|endif|else|include|define EVGPU_(ARG_\(|[A-Z_]+_H$))|extern "C")' \
    "${headers[@]}" | words) <(sed -E 's/\\(f[BIP]|\(aq)/ /g' man?/* | words))
[[ -z $lost ]] || fail "in a header and on no page: $lost"

# has PAGE TEXT ...
has() {
    local page text
    page=$(shown "$1") || fail "man does not find $1"
    for text in "${@:2}"; do
        [[ $page == *"$text"* ]] || fail "$1 lacks \"$text\": $page"
    done
}

has evgpu "5. Memory is never reused" EVGPU_ELOST "evgpu_submit(3)"
has evgpu_launch "struct evgpu_grid {" EVGPU_LAUNCH_EARLY "#define EVGPU_IN(buf)" EVGPU_ARG_HIDDEN
has evgpu_group_remove "int evgpu_group_remove(struct evgpu_buf *group, size_t offset, size_t size);"
has evgpu-hpp "class chain {" "operation submit(std::stop_token stop = {}, duration timeout = forever);"
[[ $(shown evgpu-hpp) != *"std::move(fn)"* ]] || fail "evgpu-hpp shows a function's body"

make -s -C "$top_builddir/man" uninstall mandir="$work/man" DESTDIR= >/dev/null
[[ -z $(find . -type f) ]] || fail "uninstall left $(find . -type f)"

cat >new.h <<'HEADER'
/* Something new. Link with "pkg-config evgpu-new". */
/* Splits at "\n" and at
 * .dots. */
int evgpu_split(int a,
                int b);
void evgpu_join(void); /* undoes that */
HEADER
awk -v version=1 -f "$top_srcdir/man/pages.awk" new.h
has evgpu_split "#include <evgpu/new.h>" "int evgpu_split(int a, int b);" "--libs evgpu-new" \
    'Splits at "\n" and at .dots.'
has evgpu_join "DESCRIPTION Undoes that."
printf '\nvoid evgpu_bare(void);\n' >>new.h
! awk -f "$top_srcdir/man/pages.awk" new.h 2>said || fail "a call with no comment got a page"
grep -q 'evgpu_bare() has no comment' said || fail "it said: $(cat said)"
