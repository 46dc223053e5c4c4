//! Storage on a simulated disk.
