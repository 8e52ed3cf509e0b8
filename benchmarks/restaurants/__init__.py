"""Extracts six fields from venue descriptions, with guidegen and with its peers."""
