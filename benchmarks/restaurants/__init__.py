"""A benchmark that extracts six fields from venue descriptions, with guidegen and its peers."""
