"""`select`: a best-first walk of the option trie that finds the likeliest whole option."""

import heapq
import math
import random
from collections.abc import Awaitable, Callable, Collection, Container
from itertools import chain, repeat, takewhile

import numpy as np

from guidegen.backends.backend import Logits, Query
from guidegen.engine.local.option_trie import Node, OptionTrie
from guidegen.engine.local.sequence import Meter, Sequence, top_logprobs
from guidegen.records.calls import Call
from guidegen.records.outputs import Token, TopLogprob
from guidegen.text.builder import StringBuilder
from guidegen.text.vocabulary import Vocabulary

_IMPOSSIBLE = -1e4  # Stands for a logprob of -inf, so that options stay comparable.
_LEAST_REMAINDER = 1e-12


class _Probe(Sequence):
    """Asks the model for what comes after each node of one stretch of the trie."""

    def __init__(
        self,
        prompt: tuple[int, ...],
        nodes: list[Node],
        meter: Meter,
        read: Callable[[Node, Logits], None],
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

    def read(self, position: int, logits: Logits, guessed: Container[int] = ()) -> None:
        self._read(self.nodes[position - self._start], logits)
        self.first_row = position + 1


class Selection:
    """An option's score is the sum of its tokens' logprobs, so a node's bounds all below it.

    An option that another goes on from also takes the probability of not going on. With a
    temperature, Gumbel noise is added to each option, which makes the best one an exact sample.
    """

    def __init__(
        self,
        call: Call,
        prompt: tuple[int, ...],
        trie: OptionTrie,
        vocabulary: Vocabulary,
        meter: Meter,
    ) -> None:
        self._call = call
        self._prompt = prompt
        self._trie = trie
        self._vocabulary = vocabulary
        self._meter = meter
        self._logprobs: dict[Node, float] = {}  # of the token that leads to the node
        self._tops: dict[Node, list[TopLogprob]] = {}  # of the tokens after the node
        self._frontier: list[tuple[float, int, float, Node]] = []
        self._scores: dict[int, float] = {}
        self._best = (-math.inf, 0)  # its rank, and its index negated so that the first wins a tie
        draw = random.Random(repr(call.sampling_key))
        noisy = trie.paths if call.sampling["temperature"] else []
        self._noise = [-math.log(draw.expovariate(1) or 1e-300) for _ in noisy]

    async def run(
        self, compute: Callable[[Collection[Sequence]], Awaitable[None]], width: int
    ) -> int:
        """The index of the best option. Up to `width` stretches share a pass."""
        self._reach(self._trie.fork if self._call.logprobs is None else self._trie.root, 0.0)
        # The best branch soon gives a score that rules out most others, so the walk starts narrow.
        for most in chain(takewhile(lambda _: not self._scores, repeat(1)), [4, 16], repeat(width)):
            if not (starts := self._promising(width if self._call.probabilities else most)):
                break
            probes = [self._probe(node, is_best=node is starts[0][1]) for _, node in starts]
            await compute(probes)
            for (total, _), probe in zip(starts, probes, strict=True):
                self._expand(probe.nodes, total)
        return -self._best[1]

    def probabilities(self) -> list[float]:
        scores = np.array([self._scores[index] for index in range(len(self._trie.paths))])
        shares: list[float] = np.exp(scores - np.logaddexp.reduce(scores)).tolist()
        return shares

    def tokens(self, index: int, healing_prefix: bytes) -> list[Token]:
        """The records of one option's tokens, without the lead."""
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

    def _probe(self, node: Node, is_best: bool) -> _Probe:
        """A rival is mostly ruled out within a token or two, so it is scored in growing steps."""
        nodes = node.stretch()
        if not (is_best or self._call.probabilities):
            nodes = nodes[: max(2, len(node.path) - len(self._trie.fork.path))]
        probe = _Probe(self._prompt, nodes, self._meter, self._read, self._call.logprobs)
        has_prompt = not self._logprobs
        probe.is_worth_keeping = has_prompt or any(c.children for c in nodes[-1].children.values())
        return probe

    def _read(self, node: Node, logits: Logits) -> None:
        logprobs = logits.logprobs(list(node.children))
        self._logprobs.update(zip(node.children.values(), logprobs, strict=True))
        self._tops[node] = top_logprobs(logits, self._call.logprobs, self._vocabulary)

    def _promising(self, most: int) -> list[tuple[float, Node]]:
        found: list[tuple[float, Node]] = []
        while self._frontier and len(found) < most:
            if -self._frontier[0][0] < self._best[0] and not self._call.probabilities:
                break
            found.append(heapq.heappop(self._frontier)[2:])
        return found

    def _expand(self, nodes: list[Node], total: float) -> None:
        """Score the options that end on a stretch, which `total` leads to, and what comes after."""
        for node in nodes:
            total += self._step(node) if node is not nodes[0] else 0.0
            if node.option is not None:
                going_on = sum(math.exp(self._logprobs[child]) for child in node.children.values())
                self._offer(node.option, total + math.log(max(1 - going_on, _LEAST_REMAINDER)))
        for child in nodes[-1].children.values():
            self._reach(child, total + self._step(child))

    def _step(self, node: Node) -> float:
        """What the token that leads to `node` adds to a score. Shared tokens add nothing."""
        is_shared = len(node.path) <= len(self._trie.fork.path)
        return 0.0 if is_shared else max(self._logprobs[node], _IMPOSSIBLE)

    def _reach(self, node: Node, total: float) -> None:
        if node.children:
            heapq.heappush(
                self._frontier, (-self._rank(total, node.below), node.below[0], total, node)
            )
        elif node.option is not None:
            self._offer(node.option, total)

    def _offer(self, option: int, score: float) -> None:
        self._scores[option] = score
        self._best = max(self._best, (self._rank(score, [option]), -option))

    def _rank(self, score: float, options: list[int]) -> float:
        """The highest that any of `options` can rank if its score is at most `score`."""
        if not self._noise:
            return score
        return score + self._call.sampling["temperature"] * max(self._noise[i] for i in options)
