#define ANSWER 43
