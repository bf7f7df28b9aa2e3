"""Nexmark: auctions, bids and people as JSON in three topics, and queries over them."""
