//! The program that holds the real MPI library.
