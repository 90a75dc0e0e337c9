//! Collective clocks, and the rounds that drain them.
