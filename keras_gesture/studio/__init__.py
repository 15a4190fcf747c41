"""A web app that records, reviews, trains, tries and exports, over the library's own API."""
