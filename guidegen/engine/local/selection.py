"""`select`: a best-first walk of the option trie that finds the likeliest whole option."""

import heapq
import math
import random
from collections.abc import Awaitable, Callable, Collection, Container
from itertools import chain, repeat, takewhile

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


class _Probe(Sequence):
    """A sequence that gets the logits after each node of one unbranched chain of the trie."""

    def __init__(
        self,
        prompt: tuple[int, ...],
        nodes: list[OptionNode],
        meter: UsageMeter,
        read: Callable[[OptionNode, Logits], None],
        top: int | None,
    ) -> None:
        self.nodes = nodes
        super().__init__(prompt + self.nodes[-1].path, meter)
        self.first_row = self._start = len(prompt) + len(nodes[0].path) - 1
        self._read = read
        self._top = top

    @property
    def is_done(self) -> bool:
        return self.first_row >= len(self.tokens)

    def query(self, position: int) -> Query:
        return Query(top=self._top, tokens=list(self.nodes[position - self._start].children))

    def read(self, position: int, logits: Logits, drafted: Container[int] = ()) -> None:
        self._read(self.nodes[position - self._start], logits)
        self.first_row = position + 1


class Selection:
    """The search for the best option of one `select`.

    An option's score is the sum of its tokens' logprobs. So a node's score is an upper bound for
    every option below it, and most branches are never computed.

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
        # A heap of unexpanded nodes: the negated rank, the first option below, the score, the node.
        self._frontier: list[tuple[float, int, float, OptionNode]] = []
        self._scores: dict[int, float] = {}
        self._best = (-math.inf, 0)  # a rank, and an option's index negated so the first wins a tie
        draw = random.Random(repr(call.sampling_key))
        noisy = trie.paths if call.sampling["temperature"] else []
        self._gumbel = [-math.log(draw.expovariate(1) or 1e-300) for _ in noisy]

    async def run(
        self, compute: Callable[[Collection[Sequence]], Awaitable[None]], width: int
    ) -> int:
        """Return the index of the best option. `compute` is given up to `width` probes at once."""
        self._visit(self._trie.shared if self._call.logprobs is None else self._trie.root, 0.0)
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
            logprob, share = self._logprobs.get(node), 0.0
            if len(parent.children) > 1:
                rivals = [max(self._logprobs[c], _IMPOSSIBLE) for c in parent.children.values()]
                share = max(self._logprobs[node], _IMPOSSIBLE) - float(np.logaddexp.reduce(rivals))
            is_forced = len(parent.below) == len(node.below)
            logprob = None if is_forced and self._call.logprobs is None else logprob
            top, text = self._tops.get(parent, []), builder.extend(data)
            tokens.append(
                Token(token, text, data, logprob, share, top, "forced" if is_forced else "sampled")
            )
        return tokens

    def _probe(self, node: OptionNode, is_best: bool) -> _Probe:
        """Return a probe for the chain that starts at `node`.

        Any but the best node is mostly ruled out within a token or two, so its chain is scored in
        growing steps.
        """
        nodes = node.chain()
        if not (is_best or self._call.probabilities):
            nodes = nodes[: max(2, len(node.path) - len(self._trie.shared.path))]
        probe = _Probe(self._prompt, nodes, self._meter, self._read, self._call.logprobs)
        has_prompt = not self._logprobs
        probe.is_worth_keeping = has_prompt or any(c.children for c in nodes[-1].children.values())
        return probe

    def _read(self, node: OptionNode, logits: Logits) -> None:
        logprobs = logits.logprobs(list(node.children))
        self._logprobs.update(zip(node.children.values(), logprobs, strict=True))
        self._tops[node] = top_logprobs(logits, self._call.logprobs, self._vocabulary)

    def _pop_promising(self, most: int) -> list[tuple[float, OptionNode]]:
        """Take up to `most` nodes that could still win off the frontier, with their scores."""
        found: list[tuple[float, OptionNode]] = []
        while self._frontier and len(found) < most:
            if -self._frontier[0][0] < self._best[0] and not self._call.probabilities:
                break
            found.append(heapq.heappop(self._frontier)[2:])
        return found

    def _expand(self, nodes: list[OptionNode], total: float) -> None:
        """Score the options that end on a computed chain, and visit the nodes after it.

        `total` is the score of the chain's first node.
        """
        for node in nodes:
            total += self._edge_score(node) if node is not nodes[0] else 0.0
            if node.option is not None:
                going_on = sum(math.exp(self._logprobs[child]) for child in node.children.values())
                self._score_option(node.option, total + math.log(max(1 - going_on, _MIN_REMAINDER)))
        for child in nodes[-1].children.values():
            self._visit(child, total + self._edge_score(child))

    def _edge_score(self, node: OptionNode) -> float:
        """Return what the token that leads to `node` adds to a score. Shared tokens add nothing."""
        is_shared = len(node.path) <= len(self._trie.shared.path)
        return 0.0 if is_shared else max(self._logprobs[node], _IMPOSSIBLE)

    def _visit(self, node: OptionNode, total: float) -> None:
        """Put an inner node on the frontier, or score the option of a leaf."""
        if node.children:
            heapq.heappush(
                self._frontier, (-self._rank(total, node.below), node.below[0], total, node)
            )
        elif node.option is not None:
            self._score_option(node.option, total)

    def _score_option(self, option: int, score: float) -> None:
        self._scores[option] = score
        self._best = max(self._best, (self._rank(score, [option]), -option))

    def _rank(self, score: float, options: list[int]) -> float:
        """Return the highest rank that any of `options` can have if `score` bounds its score."""
        if not self._gumbel:
            return score
        return score + self._call.sampling["temperature"] * max(self._gumbel[i] for i in options)
