mod choice;
mod pool;
mod scheduler;
mod serving;
