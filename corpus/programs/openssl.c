/* Runs OpenSSL's assembly: digests, ciphers, big numbers and elliptic curves. */
#include <openssl/bn.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/obj_mac.h>
#include <stdio.h>

static unsigned char input[4096], output[4200];

static void show(const char *name, const unsigned char *bytes, int length)
{
    unsigned sum = 0;
    for (int i = 0; i < length; i++)
        sum = sum * 31 + bytes[i];
    printf("%s %d %08x\n", name, length, sum);
}

int main(void)
{
    static const char *const digests[] = {"MD5", "SHA1", "SHA256", "SHA512", "SHA3-256", "BLAKE2B512", "SM3"};
    static const char *const ciphers[] = {"AES-128-CBC", "AES-256-GCM", "AES-128-CTR", "AES-128-XTS", "AES-128-OCB",
                                          "ChaCha20-Poly1305", "CAMELLIA-128-CBC", "DES-EDE3-CBC"};
    for (int i = 0; i < 4096; i++)
        input[i] = i * 7 + (i >> 5);
    for (int i = 0; i < 7; i++) {
        size_t length;
        if (!EVP_Q_digest(0, digests[i], 0, input, sizeof input, output, &length))
            return 1;
        show(digests[i], output, length);
    }
    for (int i = 0; i < 8; i++) {
        EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
        int length;
        if (!EVP_EncryptInit(context, EVP_get_cipherbyname(ciphers[i]), input, input + 100) ||
            !EVP_EncryptUpdate(context, output, &length, input, sizeof input))
            return 2;
        show(ciphers[i], output, length);
    }
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *base = BN_bin2bn(input, 255, 0), *modulus = BN_bin2bn(input + 300, 256, 0), *power = BN_new();
    BN_set_bit(modulus, 0);
    BN_mod_exp_mont_consttime(power, base, base, modulus, scratch, 0);
    show("modexp", output, BN_bn2bin(power, output));
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = EC_POINT_new(curve);
    EC_POINT_mul(curve, point, BN_bin2bn(input + 9, 31, 0), 0, 0, scratch);
    show("p256", output, EC_POINT_point2oct(curve, point, POINT_CONVERSION_UNCOMPRESSED, output, 200, scratch));
    size_t length = 64;
    EVP_PKEY_get_raw_public_key(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, 0, input, 32), output, &length);
    show("x25519", output, length);
    return 0;
}
