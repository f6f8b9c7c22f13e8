"""Packing an iteration's turns into prefix trees and batches."""
