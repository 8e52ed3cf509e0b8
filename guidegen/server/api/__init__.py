"""OpenAI's routes. A body becomes jobs, whose runs give deltas, which a route puts in its form."""
