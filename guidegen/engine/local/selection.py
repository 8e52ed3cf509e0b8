"""`select`: a best-first walk of the option trie that finds the likeliest whole option."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Container, Iterable
from itertools import chain, islice, repeat, takewhile

import numpy as np

from guidegen.backends.backend import Logits, Query
from guidegen.engine.local.option_trie import OptionNode, OptionTrie
from guidegen.engine.local.sequence import Sequence, UsageMeter, top_logprobs
from guidegen.records.calls import Call
from guidegen.records.outputs import Token, TopLogprob
from guidegen.text.builder import StringBuilder
from guidegen.text.vocabulary import Vocabulary

_IMPOSSIBLE = -1e4  # Stands for a logprob of -inf, so that options stay comparable.
_MIN_REMAINDER = 1e-12


def _log_sum(logprobs: Iterable[float]) -> float:
    """Return the logprob of any one of several exclusive events."""
    values = list(logprobs)
    if len(values) == 1:
        return values[0]
    return float(np.logaddexp.reduce(values, initial=-math.inf))


class _Probe(Sequence):
    """A sequence that gets the logits after each node of one unbranched chain of the trie."""

    def __init__(
        self,
        prompt: tuple[int, ...],
        nodes: list[OptionNode],
        meter: UsageMeter,
        wanted: Callable[[OptionNode], list[int]],
        read: Callable[[OptionNode, Logits], None],
        top: int | None,
    ) -> None:
        self.nodes = nodes
        super().__init__(prompt + self.nodes[-1].path, meter)
        self.first_row = self._start = len(prompt) + len(nodes[0].path) - 1
        self._wanted = wanted
        self._read = read
        self._top = top

    @property
    def is_done(self) -> bool:
        return self.first_row >= len(self.tokens)

    def query(self, position: int) -> Query:
        return Query(top=self._top, tokens=self._wanted(self.nodes[position - self._start]))

    def read(self, position: int, logits: Logits, drafted: Container[int] = ()) -> None:
        self._read(self.nodes[position - self._start], logits)
        self.first_row = position + 1


class Selection:
    """The search for the best option of one `select`.

    An option's score is the sum of its tokens' logprobs. So a node's score is an upper bound for
    every option below it, and most branches are never computed.

    If tokens can span an option's end, it can be finished in several ways, and their probabilities
    add up. Its bound is then what it has collected, plus the scores of its nodes on the frontier.

    An option that is a prefix of another also takes the probability of not going on. With a
    temperature, an option's rank is its score plus Gumbel noise, which makes the best one an exact
    sample. Without one, its rank is its score.
    """

    def __init__(
        self,
        call: Call,
        prompt: tuple[int, ...],
        trie: OptionTrie,
        vocabulary: Vocabulary,
        meter: UsageMeter,
    ) -> None:
        self._call = call
        self._prompt = prompt
        self._trie = trie
        self._vocabulary = vocabulary
        self._meter = meter
        self._logprobs: dict[OptionNode, float] = {}  # of the token that leads to the node
        self._tops: dict[OptionNode, list[TopLogprob]] = {}  # of the tokens after the node
        # For each option, the logprob that the token after the node spans its end.
        self._spans: dict[OptionNode, dict[int, float]] = {}
        # For each spanned option, the scores of its ways so far, and those of its frontier nodes.
        self._collected: defaultdict[int, list[float]] = defaultdict(list)
        self._pending: defaultdict[int, dict[OptionNode, float]] = defaultdict(dict)
        # A heap of unexpanded nodes: the negated rank, two tie breakers, the score, the node.
        self._frontier: list[tuple[float, int, tuple[int, ...], float, OptionNode]] = []
        self._scores: dict[int, float] = {}
        self._best = (-math.inf, 0)  # a rank, and an option's index negated so the first wins a tie
        draw = random.Random(repr(call.sampling_key))
        noisy = trie.paths if call.sampling["temperature"] else []
        self._gumbel = [-math.log(draw.expovariate(1) or 1e-300) for _ in noisy]

    async def run(
        self, compute: Callable[[Collection[Sequence]], Awaitable[None]], width: int
    ) -> int:
        """Return the index of the best option. `compute` is given up to `width` probes at once."""
        self._visit({self._trie.shared if self._call.logprobs is None else self._trie.root: 0.0})
        # The best branch soon gives a score that rules out most others, so the walk starts narrow.
        for most in chain(takewhile(lambda _: not self._scores, repeat(1)), [4, 16], repeat(width)):
            if not (starts := self._pop_promising(width if self._call.probabilities else most)):
                break
            probes = [self._probe(node, is_best=node is starts[0][1]) for _, node in starts]
            await compute(probes)
            for (total, _), probe in zip(starts, probes, strict=True):
                self._expand(probe.nodes, total)
        return -self._best[1]

    def probabilities(self) -> list[float]:
        """Return the softmax of all options' scores. The call must have asked for probabilities."""
        scores = np.array([self._scores[index] for index in range(len(self._trie.paths))])
        shares: list[float] = np.exp(scores - np.logaddexp.reduce(scores)).tolist()
        return shares

    def tokens(self, index: int, healing_prefix: bytes) -> list[Token]:
        """Return the records of one option's tokens, without the healing prefix."""
        node, builder, tokens = self._trie.root, StringBuilder(), []
        for token in self._trie.paths[index]:
            parent, node = node, node.children[token]
            spelled = self._vocabulary.tokens[token]
            data, healing_prefix = spelled[len(healing_prefix) :], healing_prefix[len(spelled) :]
            if not data:
                continue
            is_forced = len(parent.below) == len(node.below)
            logprob = self._logprobs.get(node)
            share = 0.0 if is_forced else self._share(index, parent, node)
            logprob = None if is_forced and self._call.logprobs is None else logprob
            top, text = self._tops.get(parent, []), builder.extend(data)
            tokens.append(
                Token(token, text, data, logprob, share, top, "forced" if is_forced else "sampled")
            )
        return tokens

    def _share(self, option: int, parent: OptionNode, node: OptionNode) -> float:
        """Return the constrained logprob of the step from `parent` to `node`, towards `option`.

        The step stands for the spanning tokens and the split tokens that mean the same, too.
        """
        below, own, every = set(node.below), [], []
        for child in parent.children.values():
            every.append(max(self._logprobs[child], _IMPOSSIBLE))
            own += every[-1:] if child is node or option in child.spanned else []
        for spanned, logprob in self._spans[parent].items():
            every.append(logprob)
            own += [logprob] if spanned in below else []
        if len(every) == 1:
            return 0.0
        return _log_sum(own) - _log_sum(every)

    def _probe(self, node: OptionNode, is_best: bool) -> _Probe:
        """Return a probe for the chain that starts at `node`.

        Any but the best node is mostly ruled out within a token or two, so its chain is scored in
        growing steps.
        """
        nodes = node.chain()
        if not (is_best or self._call.probabilities):
            nodes = nodes[: max(2, len(node.path) - len(self._trie.shared.path))]
        top = self._call.logprobs
        probe = _Probe(self._prompt, nodes, self._meter, self._wanted, self._read, top)
        has_prompt = not self._logprobs
        is_last = all(child.is_leaf for child in nodes[-1].children.values())
        probe.is_worth_keeping = has_prompt or not is_last
        return probe

    def _wanted(self, node: OptionNode) -> list[int]:
        """Return the tokens whose logprobs are needed after a node."""
        return [*node.children, *chain.from_iterable(self._trie.spans_after(node).values())]

    def _read(self, node: OptionNode, logits: Logits) -> None:
        logprobs = iter(logits.logprobs(self._wanted(node)))
        self._logprobs.update((child, next(logprobs)) for child in node.children.values())
        self._spans[node] = {
            option: max(_log_sum(islice(logprobs, len(tokens))), _IMPOSSIBLE)
            for option, tokens in self._trie.spans_after(node).items()
            if tokens
        }
        self._tops[node] = top_logprobs(logits, self._call.logprobs, self._vocabulary)

    def _pop_promising(self, most: int) -> list[tuple[float, OptionNode]]:
        """Take up to `most` nodes that could still win off the frontier, with their scores."""
        found: list[tuple[float, OptionNode]] = []
        while self._frontier and len(found) < most:
            if -self._frontier[0][0] < self._best[0] and not self._call.probabilities:
                break
            found.append(heapq.heappop(self._frontier)[3:])
        return found

    def _expand(self, nodes: list[OptionNode], total: float) -> None:
        """Score the options that end on a computed chain, and visit the nodes after it.

        `total` is the score of the chain's first node.
        """
        for node in nodes:
            total += self._edge_score(node) if node is not nodes[0] else 0.0
            for option, logprob in self._spans[node].items():
                self._collected[option].append(total + logprob)
            if node.option is not None:
                onward = [self._logprobs[child] for child in node.children.values()]
                going_on = sum(map(math.exp, [*onward, *self._spans[node].values()]))
                self._finish(node.option, total + math.log(max(1 - going_on, _MIN_REMAINDER)))
        for option in nodes[0].spanned:
            del self._pending[option][nodes[0]]
        children = nodes[-1].children.values()
        self._visit({child: total + self._edge_score(child) for child in children})
        for option in nodes[0].spanned:
            if not self._pending[option]:
                self._score_option(option, self._bound(option))

    def _edge_score(self, node: OptionNode) -> float:
        """Return what the token that leads to `node` adds to a score. Shared tokens add nothing."""
        is_shared = len(node.path) <= len(self._trie.shared.path)
        return 0.0 if is_shared else max(self._logprobs[node], _IMPOSSIBLE)

    def _visit(self, totals: dict[OptionNode, float]) -> None:
        """Put inner nodes on the frontier with these scores, and finish the options of leaves."""
        inner = {node: total for node, total in totals.items() if not node.is_leaf}
        for node, total in totals.items():
            if node in inner:
                for option in node.spanned:
                    self._pending[option][node] = total
            elif node.option is not None:
                self._finish(node.option, total)
        for node, total in inner.items():
            ranks = (self._rank(self._bound(option), [option]) for option in node.spanned)
            rank = max([self._rank(total, node.below), *ranks])
            heapq.heappush(self._frontier, (-rank, node.below[0], node.path, total, node))

    def _finish(self, option: int, score: float) -> None:
        """Count the way in which an option ends with a token's end."""
        if option in self._trie.spanned:
            self._collected[option].append(score)
        else:
            self._score_option(option, score)

    def _bound(self, option: int) -> float:
        """Return the highest score that a spanned option can still get."""
        return _log_sum([*self._collected[option], *self._pending[option].values()])

    def _score_option(self, option: int, score: float) -> None:
        self._scores[option] = score
        self._best = max(self._best, (self._rank(score, [option]), -option))

    def _rank(self, score: float, options: list[int]) -> float:
        """Return the highest rank that any of `options` can have if `score` bounds its score."""
        if not self._gumbel:
            return score
        return score + self._call.sampling["temperature"] * max(self._gumbel[i] for i in options)
