#define ANSWER 44
