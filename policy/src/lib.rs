//! Signatures, trust rules and signed documents.
