"""Words that say nothing about a topic."""

from functools import cache

# What is left of English contractions, and verbs that scikit-learn's list lacks.
_ENGLISH = """
ll ve don doesn didn isn aren wasn weren hasn haven hadn wouldn couldn shouldn did does shall just
"""
# On that list, but they carry meaning.
_MEANINGFUL = "amount bill computer cry detail fire interest mill system thick thin"
_CHINESE = """
我们 你们 他们 她们 它们 自己 大家 别人 什么 怎么 怎样 为什么 如何 哪里 哪些 这个 那个 这些 那些
这样 那样 这里 那里 这种 那种 这是 这么 那么 一个 一些 一种 一样 一直 一般 一定 一起 一切 一次
所有 任何 每个 各种 其他 其它 其中 其余 另外 另一 此外 因为 所以 因此 因而 由于 于是 但是 可是
然而 不过 虽然 尽管 如果 即使 只要 只有 除了 无论 而且 并且 或者 以及 还是 还有 然后 而是 不是
就是 也是 都是 只是 可以 可能 能够 应该 必须 需要 已经 曾经 正在 将会 没有 不会 不能 非常 十分
比较 更加 甚至 几乎 仍然 依然 对于 关于 至于 根据 按照 通过 经过 为了 作为 成为 称为 属于 之后
之前 之间 之一 之中 以后 以前 以上 以下 以来 当时 同时 现在 目前 后来 时候 进行 具有 包括 例如
等等 许多 很多 有些 有的 的话 从而 以便 并非 并不 亦可 及其 使得 认为 表示 主要 开始 不同 由此
我們 你們 他們 她們 它們 別人 什麼 怎麼 怎樣 為什麼 哪裡 這個 那個 這些 這樣 那樣 這裡 那裡 這種
那種 這是 這麼 那麼 一個 一種 一樣 每個 各種 其餘 因為 由於 於是 不過 雖然 儘管 無論 並且 還是
還有 然後 能夠 應該 必須 已經 曾經 將會 沒有 不會 比較 幾乎 對於 關於 至於 根據 通過 經過 為了
作為 成為 稱為 屬於 之後 之間 以後 以來 當時 同時 現在 後來 時候 進行 許多 的話 從而 並非 並不
認為 開始
"""


@cache
def usual_stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS - set(_MEANINGFUL.split()) | {*_ENGLISH.split(), *_CHINESE.split()}
