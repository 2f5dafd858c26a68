"""Each mutation finds its place by structure, whatever the layout, and only if there is one."""

import unittest

from csyntax import Function
from mutations import argument, call, condition, returns, store, value

SOURCE = """static int other(void)
{
    return wake(0);
}

static int
sample(struct lane *lane, /* wake(lane) */
       int n)
{
    int depth = n > 2 ? size(lane, "a,)") : 0;

    if (UNLIKELY(!lane->open) || count(lane->steps[n], 1) >= depth)
        lane->marks[n + 1] = depth && n;
    for (; n < depth; n++)
        wake(lane);
    atomic_store(&lane->tail, n + 1);
    wake(NULL);
    return lane->open == n;
}
"""


def sample(text=SOURCE):
    return Function("sample", {"base/file.c": text})


class Mutations(unittest.TestCase):
    def test_each_changes_its_place_and_nothing_else(self):
        for mutation, old, new in [
                (call("size", 7), 'size(lane, "a,)")', "(7)"),
                (call("wake", having="NULL"), "wake(NULL)", "((void)0)"),
                (call("wake", "@, stop()", nth=0), "wake(lane);", "((wake(lane)), stop());"),
                (argument("count", 0, 0), "lane->steps[n]", "(0)"),
                (argument("size", 1, "NULL"), '"a,)"', "(NULL)"),
                (condition("open", True, nth=0), "!lane->open", "(1)"),
                (condition("open n", False), "lane->open == n", "(0)"),
                (condition("steps", "!@"), "count(lane->steps[n], 1) >= depth",
                 "(!(count(lane->steps[n], 1) >= depth))"),
                (condition("n 2", False), "n > 2", "(0)"),
                (condition("depth <", False), "n < depth", "(0)"),
                (store("marks"), "lane->marks[n + 1] = depth && n", "(void)0"),
                (store("depth", 1), 'n > 2 ? size(lane, "a,)") : 0', "(1)"),
                (store("tail"), "atomic_store(&lane->tail, n + 1)", "(void)0"),
                (store("tail", "@ - 1"), "n + 1);", "((n + 1) - 1));"),
                (store("n"), "n++", "(void)0"),
                (value("2", "@ * 3"), "n > 2", "n > ((2) * 3)"),
                (value("depth", 0, nth=-1), "n < depth", "n < (0)"),
                (returns(3), "int n)\n{", "int n)\n{\nreturn 3;")]:
            with self.subTest(old):
                self.assertEqual(SOURCE.count(old), 1)
                self.assertEqual(mutation(sample()), SOURCE.replace(old, new))

    def test_a_place_that_is_missing_or_ambiguous_is_an_error(self):
        for mutation in [call("wake"), call("sleep"), call("wake", nth=2), condition("open", True),
                         condition("tail", True), store("open"), argument("wake", 1, 0, nth=0),
                         value("depth", 0), value("width", 0)]:
            self.assertRaises(LookupError, mutation, sample())

    def test_so_is_a_function(self):
        files = {"base/a.c": SOURCE, "exec/b.c": SOURCE}
        self.assertRaises(LookupError, Function, "wake", files)
        self.assertRaises(LookupError, Function, "sample", files)
        self.assertEqual(Function("exec/sample", files).file, "exec/b.c")

    def test_layout_and_comments_are_not_tokens(self):
        self.assertEqual(sample(SOURCE.replace(" || ", " || /* full */\n ")).words, sample().words)
        self.assertNotEqual(sample(SOURCE.replace(">=", ">")).words, sample().words)


if __name__ == "__main__":
    unittest.main(verbosity=2)
